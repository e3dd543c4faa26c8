package aws

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/access"
	"mooring.dev/mooring/providers/aws/api"
	"mooring.dev/mooring/providers/aws/attach"
	"mooring.dev/mooring/providers/aws/inspect"
	"mooring.dev/mooring/providers/aws/instances"
	"mooring.dev/mooring/providers/aws/loadbalancers"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
	"mooring.dev/mooring/providers/aws/resources"
	"mooring.dev/mooring/providers/aws/routes"
	"mooring.dev/mooring/providers/aws/securitygroups"
	"mooring.dev/mooring/providers/aws/snapshot"
	"mooring.dev/mooring/providers/aws/subnets"
	"mooring.dev/mooring/providers/aws/teardown"
)

// instanceLag is far beyond any delay reported for DescribeInstances.
const instanceLag = 5 * time.Minute

// backend is a cloud.Backend, ClusterFinder and Router.
type backend struct {
	*instances.Client
	*loadbalancers.Provider
	*teardown.Teardown
	cloud.Router

	config  *Driver
	session *api.Session
	clients api.Clients
	// These are for Check.
	groups  *securitygroups.Client
	subnets *subnets.Reader
	router  *routes.Router
}

var (
	_ cloud.ClusterFinder = (*backend)(nil)
	_ cloud.Replacer      = (*backend)(nil)
)

// Open builds the backend. It asks the metadata service only if no region is known.
func (d *Driver) Open(ctx context.Context, observer cloud.Observer) (cloud.Backend, error) {
	session, err := api.Connect(ctx, api.Settings{
		Region: d.Region, RoleARN: d.RoleARN, SourceARN: d.SourceARN, RateMultiplier: d.RateMultiplier,
		Getenv: d.getenv, EndpointFor: d.endpointFor, Transport: d.Transport, Observer: observer,
	})
	if err != nil {
		return nil, err
	}
	return newBackend(d, session), nil
}

func newBackend(d *Driver, session *api.Session) *backend {
	cfg := session.Config(session.Region)
	clients := session.Clients(cfg)
	b := &backend{config: d, session: session, clients: clients}
	b.Client = instances.New(clients.EC2, session.Metadata, instances.Config{
		Region: session.Region, VPCID: d.VPCID, TopologyTypes: d.topology, Fargate: d.servicesOnly,
	})
	b.router = routes.New(clients, b.Client, d.RouteTables)
	b.groups = securitygroups.New(clients, b.VPC, d.readLag)
	b.subnets = subnets.NewReader(clients.EC2, b.Client, b.router)
	snapshots := snapshot.NewReader(clients, b.groups)
	writer := plan.NewWriter(clients, b.groups, snapshots, b.Client, d.readLag, d.delays)
	config := d.loadBalancers()
	attachments := attach.New(writer, b.subnets, config.Access)
	inspector := inspect.NewReader(clients, session.CertificateStores(cfg), b.subnets, b.VPC)
	b.Provider = loadbalancers.New(config, writer, b.subnets, attachments, inspector)
	made := resources.New(clients, b.groups, snapshots, b.router, attachments, !d.DisableNodeRules, d.servicesOnly)
	b.Teardown = teardown.New(session, cfg, made, d.LoadBalancerController.ClusterName)
	b.Router = b.router
	return b
}

func (d *Driver) loadBalancers() loadbalancers.Config {
	return loadbalancers.Config{
		Model: model.Config{
			DefaultKind: d.DefaultLoadBalancer, SharedHealthCheck: d.SharedHealthCheck,
			ManagedNLBGroups: d.ManagedNLBGroups, LBC: d.LoadBalancerController, Delays: d.delays,
		},
		Subnets: subnets.Config{Public: d.PublicSubnets, Internal: d.InternalSubnets, Fallback: d.FallbackSubnet},
		Access: access.Config{
			NodeGroups: d.NodeSecurityGroups, DisableNodeRules: d.DisableNodeRules,
			ClassicGroup: d.ClassicSecurityGroup,
		},

		LegacyClusterTag: d.LegacyClusterTag,
	}
}

func (b *backend) Locate(ctx context.Context) (cloud.Location, error) {
	location := cloud.Location{Provider: provider, Region: b.session.Region, Network: b.config.VPCID}
	identity, err := b.clients.STS.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if api.Forbidden(err) {
		return location, nil
	}
	if err != nil {
		return cloud.Location{}, err
	}
	location.Account = aws.ToString(identity.Account)
	return location, nil
}

func (b *backend) Capabilities() cloud.Capabilities {
	return cloud.Capabilities{
		ReadLag: b.config.readLag, InstanceLag: instanceLag, TargetsAddresses: true, TargetsPods: true,
		Classes: b.config.LoadBalancerController.Classes(),
	}
}
