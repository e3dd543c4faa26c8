// Package inspect reads what lies on the path to a load balancer and is not Mooring's to change: routes, network
// ACLs and certificates.
package inspect

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/batch"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
)

// Reader inspects load balancers. Concurrent callers share its reads.
type Reader struct {
	clients api.Clients
	stores  api.CertificateStores
	subnets *subnets.Reader
	vpc     func(context.Context) (string, error)
	acls    *batch.Shared[aclListing]

	mu           sync.Mutex
	certificates map[string]*batch.Shared[cloud.Certificate]
}

// NewReader makes a Reader for the cluster's VPC.
func NewReader(
	clients api.Clients, stores api.CertificateStores, reader *subnets.Reader,
	vpc func(context.Context) (string, error),
) *Reader {
	r := &Reader{
		clients: clients, stores: stores, subnets: reader, vpc: vpc,
		certificates: map[string]*batch.Shared[cloud.Certificate]{},
	}
	r.acls = batch.NewShared(r.listACLs)
	return r
}

// Subject is the load balancer to inspect.
type Subject struct {
	Spec     cloud.Spec
	Snapshot *snapshot.Snapshot
	Live     *snapshot.LoadBalancer
	// MayEndTLS is false if no listener can have a certificate. That saves reading an NLB's listeners.
	MayEndTLS bool
}

// Inspect puts each read that fails into the Inspection, and goes on.
func (r *Reader) Inspect(ctx context.Context, subject Subject) (cloud.Inspection, error) {
	inspection := cloud.Inspection{Findings: r.inspectSubnets(ctx, subject)}
	arns, err := r.certificatesOf(ctx, subject)
	if err != nil {
		inspection.Findings = append(inspection.Findings, unread(cloud.StepCertificate, "the certificates", err))
	}
	inspection.Certificates, err = api.Each(arns, func(arn string) ([]cloud.Certificate, error) {
		certificate, err := r.certificate(arn).Get(ctx, subject.Spec.MaxAge)
		return []cloud.Certificate{certificate}, err
	})
	return inspection, err
}

func (r *Reader) inspectSubnets(ctx context.Context, subject Subject) []cloud.PathFinding {
	lb := subject.Live
	all, err := r.subnets.List(ctx, subject.Spec.MaxAge, lb.Subnets...)
	if err != nil {
		return []cloud.PathFinding{unread(cloud.StepRoute, "the subnets and their routes", err)}
	}
	entry := entrance{
		subnets:  all.ByIDs(lb.Subnets),
		internal: lb.Internal,
		families: []cloud.Family{cloud.IPv4},
		sources:  subject.Spec.SourceRanges,
	}
	if lb.DualStack() {
		entry.families = append(entry.families, cloud.IPv6)
	}
	return append(judgeRoutes(entry), r.inspectACLs(ctx, subject, entry, all)...)
}

// entrance is where clients reach a load balancer.
type entrance struct {
	subnets  subnets.List
	internal bool
	families []cloud.Family
	// sources are the Service's source ranges.
	sources []netip.Prefix
}

var everyone = map[cloud.Family]netip.Prefix{
	cloud.IPv4: netip.MustParsePrefix("0.0.0.0/0"),
	cloud.IPv6: netip.MustParsePrefix("::/0"),
}

// clients returns the ranges of a family that the Service admits.
func (e entrance) clients(family cloud.Family) []netip.Prefix {
	if !slices.Contains(e.families, family) {
		return nil
	}
	if len(e.sources) == 0 || slices.Contains(e.sources, everyone[family]) {
		return []netip.Prefix{everyone[family]}
	}
	return inFamily(e.sources, family)
}

func inFamily(ranges []netip.Prefix, family cloud.Family) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(ranges), func(cidr netip.Prefix) bool {
		return cloud.FamilyOf(cidr.Addr()) != family
	})
}

// privateRanges hold no client that comes from the internet.
var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("fc00::/7"),
}

func isPrivate(cidr netip.Prefix) bool {
	return slices.ContainsFunc(privateRanges, func(private netip.Prefix) bool { return cloud.Within(cidr, private) })
}

func unread(step cloud.Step, what string, err error) cloud.PathFinding {
	fix := "run the command again"
	if api.Forbidden(err) {
		fix = "allow it, as the policy from `mooring iam-policy` does"
	}
	return cloud.PathFinding{
		Step: step, Verdict: cloud.Untested,
		Detail: what + " could not be read: " + err.Error(), Fix: cloud.FixOf(err, fix),
	}
}

func texts(ranges []netip.Prefix) []string {
	var all []string
	for _, cidr := range ranges {
		all = append(all, cidr.String())
	}
	return all
}
