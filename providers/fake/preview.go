package fake

import (
	"regexp"

	"mooring.dev/mooring/cloud"
)

var (
	_ cloud.OfflineDriver = (*Settings)(nil)
	_ cloud.Previewer     = (*backend)(nil)
)

// anyPattern matches every pattern of a policy: a certificate or an address has two names here.
var anyPattern = regexp.MustCompile(``)

// Offline implements cloud.OfflineDriver.
func (s *Settings) Offline() cloud.Backend {
	return newBackend(client{store: newStore(s.withDefaults()), delays: s.delays})
}

// Preview implements cloud.Previewer.
func (b *backend) Preview(spec cloud.Spec) cloud.Preview {
	wanted := parse(spec)
	preview := cloud.Preview{Kind: "load balancer", Internal: wanted.internal, Problems: wanted.parsed.Problems}
	for _, reference := range []cloud.NamedReference{
		{Kind: cloud.Certificates, Name: wanted.certificate, OtherName: anyPattern},
		{Kind: cloud.Addresses, Name: wanted.address, OtherName: anyPattern},
	} {
		if reference.Name != "" {
			preview.References = append(preview.References, reference)
		}
	}
	return preview
}
