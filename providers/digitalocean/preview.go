package digitalocean

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/digitalocean/godo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

var (
	_ cloud.OfflineDriver = (*Driver)(nil)
	_ cloud.Previewer     = (*backend)(nil)
)

// These match a policy's patterns for a certificate's other name: its ID, or any name at all.
var (
	idPattern  = regexp.MustCompile(`^[0-9a-f*-]+$`)
	anyPattern = regexp.MustCompile(``)
)

// Offline implements cloud.OfflineDriver.
func (d *Driver) Offline() cloud.Backend { return &backend{settings: *d} }

// Preview implements cloud.Previewer.
func (b *backend) Preview(spec cloud.Spec) cloud.Preview {
	var preview cloud.Preview
	env := environment{settings: b.settings, region: b.settings.Region}
	if spec.Network.Configured() {
		preview.Unknown = append(preview.Unknown,
			fmt.Sprintf("whether network %q covers the Nodes' VPC", spec.Network.Name))
		spec.Network = cloud.Network{Name: cloud.Internal}
	}
	// The builder is told that the certificate exists.
	values := annotation.NewReader(spec.Annotations)
	certificate := cloud.NamedReference{Kind: cloud.Certificates, Name: keyCertID.Or(values, ""), OtherName: anyPattern}
	if certificate.Name == "" {
		certificate.Name = keyCertName.Or(values, "")
		certificate.OtherName = idPattern
	}
	env.certificates = []godo.Certificate{{ID: certificate.Name, Name: certificate.Name}}

	built := newBuilder(spec, nil)
	built.build(env)
	if b.ManagesFirewall() {
		built.checkHostPorts()
	}
	preview.Kind = cmp.Or(built.want.Type, string(b.settings.DefaultType)) + " load balancer"
	preview.Internal = built.want.Network == internal
	preview.Problems = built.problems
	for _, warning := range built.warnings {
		preview.Problems = append(preview.Problems, cloud.Problem{Warning: warning, Severity: cloud.Harmless})
	}
	for _, reference := range built.references {
		named := cloud.NamedReference{Kind: reference.Kind, Name: reference.ID}
		if reference.Kind == cloud.Certificates {
			named = certificate
		}
		preview.References = append(preview.References, named)
		preview.Unknown = append(preview.Unknown, fmt.Sprintf("whether the account has %.200q", named.Name))
	}
	return preview
}
