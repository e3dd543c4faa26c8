package loadbalancers

import (
	"fmt"
	"regexp"
	"slices"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/tags"
)

// ipPattern matches a policy's pattern for an IPv4 address, which is an Elastic IP's other name.
var ipPattern = regexp.MustCompile(`^[0-9.*]+$`)

var kindNames = map[model.Kind]string{model.NLB: "network load balancer", model.Classic: "classic load balancer"}

// Preview implements cloud.Previewer.
func (p *Provider) Preview(spec cloud.Spec) cloud.Preview {
	ownerTags := tags.ForCluster(spec.Cluster, p.config.LegacyClusterTag).ForService(spec.Service)
	want, problems := model.Build(spec, p.config.Model, nil, ownerTags)
	preview := cloud.Preview{
		Kind:       kindNames[want.Kind],
		Internal:   want.Internal,
		References: referencesOf(want),
		Problems:   problems,
	}

	named := slices.Clone(want.Subnets)
	for _, reference := range preview.References {
		named = append(named, reference.Name)
	}
	if len(named) > 0 {
		preview.Unknown = append(preview.Unknown,
			fmt.Sprintf("whether the account has, and may use, %s", cloud.Summarize(named)))
	}
	if len(spec.ForbiddenNetworks) > 0 {
		preview.Unknown = append(preview.Unknown, "whether its subnets are on a network that its namespace may not use")
	}
	return preview
}

// referencesOf lists what the planners would attach to a new load balancer.
func referencesOf(want *model.LoadBalancer) []cloud.NamedReference {
	var references []cloud.NamedReference
	add := func(kind cloud.ReferenceKind, otherName *regexp.Regexp, names ...string) {
		for _, name := range names {
			if name != "" {
				references = append(references, cloud.NamedReference{Kind: kind, Name: name, OtherName: otherName})
			}
		}
	}
	if slices.ContainsFunc(want.Listeners, func(listener model.Listener) bool { return listener.TLS }) {
		add(cloud.Certificates, nil, want.Certificate)
		add(cloud.Certificates, nil, want.ExtraCertificates...)
	}
	add(cloud.SecurityGroups, nil, want.SecurityGroups...)
	add(cloud.SecurityGroups, nil, want.ExtraSecurityGroups...)
	add(cloud.Addresses, ipPattern, want.ElasticIPs...)
	add(cloud.Addresses, nil, want.PrivateIPs...)
	for _, address := range want.IPv6Addresses {
		add(cloud.Addresses, nil, address.String())
	}
	if want.AccessLog {
		add(cloud.LogBuckets, nil, want.LogBucket)
	}
	return references
}
