package sim_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	awssim "mooring.dev/mooring/providers/aws/sim"
)

func TestAccountsAndRegionsAreApart(t *testing.T) {
	f := setUp(t)
	f.nodes(1)
	f.sim.SetKey(awssim.Key{ID: "OTHER", AccountID: "222222222222"})
	theirs := f.sim.In("222222222222", awssim.DefaultRegion).AddEnvironment("green").AddNode(awssim.Instance{})
	config := configFor(f.sim, "OTHER")
	config.BaseEndpoint, config.HTTPClient = new(f.sim.Start()), nil
	require.Equal(t, "222222222222", *must(sts.NewFromConfig(config).GetCallerIdentity(t.Context(), nil)).Account)
	require.Equal(t, []string{theirs.ID},
		instanceIDs(must(ec2.NewFromConfig(config).DescribeInstances(t.Context(), nil))))
	config.Region = "eu-west-1"
	require.Empty(t, instanceIDs(must(ec2.NewFromConfig(config).DescribeInstances(t.Context(), nil))))
}

func TestCredentialsAndPolicies(t *testing.T) {
	f := setUp(t)
	f.refused("AuthFailure", errorOf(ec2.NewFromConfig(configFor(f.sim, "UNKNOWN")).DescribeVpcs(t.Context(), nil)))
	f.sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, Expired: true})
	f.refused("RequestExpired", errorOf(f.ec2.DescribeVpcs(t.Context(), nil)))
	f.refused("ExpiredToken", errorOf(f.v2.DescribeLoadBalancers(t.Context(), nil)))

	f.sim.SetKey(awssim.Key{ID: awssim.DefaultAccessKey, Policy: awssim.Policy{
		Allow: []string{"ec2:Describe*", "elasticloadbalancing:CreateLoadBalancer"},
		Deny:  []string{"ec2:DescribeVolumes"},
	}})
	must(f.ec2.DescribeVpcs(t.Context(), nil))
	must(sts.NewFromConfig(configFor(f.sim, awssim.DefaultAccessKey)).GetCallerIdentity(t.Context(), nil))
	f.refused("UnauthorizedOperation",
		errorOf(f.ec2.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{DryRun: new(true)})))
	f.refused("UnauthorizedOperation", errorOf(f.createGroup("web")))
	must(f.createNLB("plain", balancerInput{}))
	f.sim.ResetCalls()
	f.refused("AccessDenied", errorOf(f.createNLB("tagged", balancerInput{Tags: v2Tags("k", "v")})))
	call := f.sim.Calls()[0]
	require.Equal(t, "tagged", call.Params.Get("Name"))
	require.Contains(t, call.Message, "AddTags on resource: arn:aws:elasticloadbalancing:")
	call.Params = nil
	call.Message = ""
	require.Equal(t, awssim.Call{
		Service: awssim.ELBv2, Action: "CreateLoadBalancer", Write: true, Result: "AccessDenied",
		IAMActions: []string{"elasticloadbalancing:CreateLoadBalancer", "elasticloadbalancing:AddTags"},
		AccessKey:  awssim.DefaultAccessKey, Region: awssim.DefaultRegion,
	}, call)
}

func TestAssumeRole(t *testing.T) {
	f := setUp(t)
	const role = "arn:aws:iam::222222222222:role/controller"
	config := configFor(f.sim, awssim.DefaultAccessKey)
	provider := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), role)
	f.refused("AccessDenied", errorOf(provider.Retrieve(t.Context())))
	f.sim.SetRole(role, awssim.Policy{Deny: []string{"ec2:*"}})
	config = configFor(f.sim, must(provider.Retrieve(t.Context())).AccessKeyID)
	require.Contains(t, *must(sts.NewFromConfig(config).GetCallerIdentity(t.Context(), nil)).Arn,
		"arn:aws:sts::222222222222:assumed-role/controller/")
	f.refused("UnauthorizedOperation", errorOf(ec2.NewFromConfig(config).DescribeVpcs(t.Context(), nil)))
	f.sim.Advance(time.Hour)
	f.refused("ExpiredToken", errorOf(sts.NewFromConfig(config).GetCallerIdentity(t.Context(), nil)))
}

func TestFaults(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		before := f.sim.State()
		f.sim.SetHook(awssim.FromWrite(0, awssim.Fail("InternalError")))
		must(f.ec2.DescribeVpcs(t.Context(), nil))
		f.refused("InternalError", errorOf(f.createGroup("a")))
		f.refused("InternalError", errorOf(f.createNLB("a", balancerInput{})))
		f.refused("DryRunOperation", errorOf(f.ec2.DeleteSecurityGroup(t.Context(), &ec2.DeleteSecurityGroupInput{
			GroupId: &f.env.NodeGroup.ID, DryRun: new(true),
		})))

		f.sim.SetHook(awssim.FromWrite(0, awssim.Hang()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, errorOf(f.ec2.DeleteSecurityGroup(ctx,
			&ec2.DeleteSecurityGroupInput{GroupId: &f.env.NodeGroup.ID})), context.DeadlineExceeded)
		time.AfterFunc(time.Minute, func() { f.sim.SetHook(awssim.OnWrite(1, awssim.LoseReply())) })
		require.Error(t, errorOf(f.createGroup("a")))
		require.Empty(t, cmp.Diff(before, f.sim.State()))

		must(f.createGroup("a"))
		var lost *smithyhttp.ResponseError
		require.ErrorAs(t, errorOf(f.createGroup("b")), &lost)
		require.Equal(t, http.StatusGatewayTimeout, lost.HTTPStatusCode())
		f.refused("InvalidGroup.Duplicate", errorOf(f.createGroup("b")))

		var results []string
		for _, call := range f.sim.Writes() {
			results = append(results, call.Result)
		}
		require.Equal(t, []string{
			"InternalError", "InternalError", "Hung", "Hung", "OK", "ReplyLost", "InvalidGroup.Duplicate",
		}, results)
	})
}

func TestLatencyAndThrottling(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.sim.Configure(func(o *awssim.Options) { o.Throttle = true })
		for _, name := range numbered("lb-%d", 10) {
			must(f.createNLB(name, balancerInput{}))
		}
		f.refused("ThrottlingException", errorOf(f.createNLB("late", balancerInput{})))
		for range 30 {
			must(f.v2.DescribeTargetGroups(t.Context(), nil))
		}
		f.refused("ThrottlingException", errorOf(f.v2.DescribeTargetGroups(t.Context(), nil)))
		must(f.createClassic("own-bucket"))
		for range 50 {
			must(f.ec2.DescribeVpcs(t.Context(), nil))
		}
		f.refused("RequestLimitExceeded", errorOf(f.ec2.DescribeVpcs(t.Context(), nil)))
		must(f.ec2.DescribeVpcs(t.Context(), &ec2.DescribeVpcsInput{MaxResults: new(int32(5))}))

		// Five virtual seconds pass before this call acts, which earns one token.
		f.sim.Configure(func(o *awssim.Options) { o.Latency = 10 * time.Second })
		must(f.createNLB("late", balancerInput{}))
	})
}

func TestReadLag(t *testing.T) {
	f := setUp(t)
	f.sim.Configure(func(o *awssim.Options) { o.ReadLag = time.Hour })
	ids, group := f.nodes(1), must(f.createGroup("web"))
	must(f.createNLB("web", balancerInput{SecurityGroups: []string{group}}))
	byID := &ec2.DescribeInstancesInput{InstanceIds: ids}
	byName := &elbv2.DescribeLoadBalancersInput{Names: []string{"web"}}
	require.Empty(t, f.matching(nil))
	f.refused("InvalidInstanceID.NotFound", errorOf(f.ec2.DescribeInstances(t.Context(), byID)))
	f.refused("LoadBalancerNotFound", errorOf(f.v2.DescribeLoadBalancers(t.Context(), byName)))
	f.sim.Configure(func(o *awssim.Options) { o.LagWrites = true })
	f.refused("InvalidGroup.NotFound", f.authorize(group, tcpFrom("0.0.0.0/0")))
	f.refused("InvalidGroup.Duplicate", errorOf(f.createGroup("web")))

	f.sim.Advance(time.Hour)
	must(f.ec2.DescribeInstances(t.Context(), byID))
	must(f.v2.DescribeLoadBalancers(t.Context(), byName))
	require.NoError(t, f.authorize(group, tcpFrom("0.0.0.0/0")))
}

func TestStateSharesNothing(t *testing.T) {
	f := setUp(t)
	tags := awssim.Tags{"k": "v"}
	in := f.env.AddNode(awssim.Instance{Tags: tags})
	tags["k"], in.Tags["k"], in.Interfaces[0].PrivateIPs[0] = "input", "output", "output"
	f.sim.State().Instances[in.ID].Interfaces[0].PrivateIPs[0] = "state"
	f.sim.State().Instances[in.ID].Tags["k"] = "state"
	kept := f.sim.State().Instances[in.ID]
	require.Equal(t, []string{"v", "10.0.32.4"}, []string{kept.Tags["k"], kept.Interfaces[0].PrivateIPs[0]})
	f.sim.SetTags(in.ID, awssim.Tags{})
	require.Nil(t, f.sim.State().Instances[in.ID].Tags)
}

func TestMetadata(t *testing.T) {
	f := setUp(t)
	in := f.env.AddNode(awssim.Instance{})
	handler := f.sim.Metadata(in.ID, awssim.DefaultAccessKey)
	server := httptest.NewServer(handler)
	defer server.Close()
	client := imds.New(imds.Options{
		Endpoint: server.URL, ClientEnableState: imds.ClientEnabled, DisableDefaultTimeout: true,
	})
	get := func(path string) string {
		return string(must(io.ReadAll(must(client.GetMetadata(t.Context(),
			&imds.GetMetadataInput{Path: path})).Content)))
	}
	require.Equal(t, in.ID, get("instance-id"))
	require.Equal(t, in.VPCID, get("network/interfaces/macs/"+get("network/interfaces/macs/")+"vpc-id"))
	require.Equal(t, awssim.DefaultRegion, must(client.GetRegion(t.Context(), nil)).Region)
	require.Equal(t, awssim.DefaultAccessKey, must(ec2rolecreds.New(func(o *ec2rolecreds.Options) {
		o.Client = client
	}).Retrieve(t.Context())).AccessKeyID)
	require.ErrorContains(t, errorOf(client.GetMetadata(t.Context(), &imds.GetMetadataInput{Path: "public-ipv4"})),
		"404")
	require.HTTPStatusCode(t, handler.ServeHTTP, http.MethodGet,
		"/latest/meta-data/instance-id", nil, http.StatusUnauthorized)
}
