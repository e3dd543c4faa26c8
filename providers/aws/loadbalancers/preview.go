package loadbalancers

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/subnets"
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
	// The planners see only settings that could be read.
	if !slices.ContainsFunc(problems, func(problem cloud.Problem) bool { return problem.Severity == cloud.Blocking }) {
		preview.Problems = append(preview.Problems, p.previewPlanners(spec, want)...)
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

// previewPlanners returns those of the planners' problems that take no read.
func (p *Provider) previewPlanners(spec cloud.Spec, want *model.LoadBalancer) []cloud.Problem {
	b := &plan.Builder{Plan: &cloud.Plan{}, Spec: spec, Want: want}
	if refusal := cmp.Or(subnets.Preview(b), access.Preview(b, p.config.Access)); refusal != nil {
		b.Report(cloud.Problem{Warning: cloud.Explain(refusal), Severity: cloud.Blocking})
	}
	for _, listener := range want.Listeners {
		var problems []cloud.Problem
		if want.Kind == model.Classic {
			_, problems = want.ClassicCheck()
		} else {
			_, problems = want.TargetCheck(listener, nil)
		}
		b.Report(problems...)
	}
	return lo.Uniq(b.Plan.Problems)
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
