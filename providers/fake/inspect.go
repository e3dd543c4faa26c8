package fake

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
)

var _ cloud.Inspector = (*found)(nil)

// Inspect implements cloud.Inspector. The fake has certificates, and no routes or network ACLs.
func (f *found) Inspect(_ context.Context, _ cloud.Spec, existing cloud.Candidate) (cloud.Inspection, error) {
	var ids []string
	for _, listener := range f.state.LoadBalancer(existing.ID).Listeners {
		ids = append(ids, listener.Certificate)
	}
	var inspection cloud.Inspection
	for _, id := range lo.Uniq(lo.Compact(ids)) {
		certificate := cloud.Certificate{ID: id, Renewal: "name another in annotation " + certificateKey.String()}
		i := slices.IndexFunc(f.state.Certificates, func(c Certificate) bool { return c.ID == id })
		switch {
		case i < 0:
			certificate.Unreadable = cloud.Errorf(cloud.NotFound, "there is no certificate %s", id)
		case f.state.Certificates[i].NotAfter.IsZero():
			certificate.Unreadable = errors.New("the state file gives it no notAfter")
		default:
			certificate.NotAfter = f.state.Certificates[i].NotAfter
		}
		inspection.Certificates = append(inspection.Certificates, certificate)
	}
	return inspection, nil
}
