package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mooring.dev/mooring/e2e/harness"
	"mooring.dev/mooring/e2e/moto"
)

// providerOnMoto keeps the AWS provider on loopback.
const providerOnMoto = `
provider "aws" {
  region                  = "us-east-1"
  access_key              = "terraform"
  secret_key              = "simulated"
  skip_metadata_api_check = true
  endpoints {
    ec2   = %[1]q
    elbv2 = %[1]q
    iam   = %[1]q
    sts   = %[1]q
  }
}
`

// The guide's own Terraform file and Service run here, with OpenTofu and the real AWS provider.
func TestTerraformGuideOnMoto(t *testing.T) {
	if os.Getenv("MOORING_TERRAFORM") == "" {
		t.Skip("it takes minutes; run hack/tools.sh tofu, and set MOORING_TERRAFORM")
	}
	t.Parallel()
	url := moto.Start(t)
	network := installCluster(t, url)
	tofu := newTofu(t, map[string]string{
		"main.tf":     guideBlock(t, "hcl"),
		"provider.tf": fmt.Sprintf(providerOnMoto, url),
		"terraform.tfvars": fmt.Sprintf("cluster_id = \"blue\"\nvpc_id = %q\nsubnet_ids = [%q]\n",
			network.vpc, network.subnet),
	})
	tofu("apply", "-auto-approve")

	h := harness.New(t)
	setup := harness.Setup{
		Config: fmt.Sprintf("provider: aws\nclusterID: blue\naws: {region: us-east-1, vpcID: %s, readLag: 50ms}\n",
			network.vpc),
		Env: []string{"AWS_ENDPOINT_URL=" + url, "AWS_ACCESS_KEY_ID=mooring", "AWS_SECRET_ACCESS_KEY=simulated"},
	}
	h.Start(setup)
	h.Join(harness.Node{Name: "node", ProviderID: "aws:///us-east-1a/" + network.instance})
	h.Apply(regexp.MustCompile(`(?m)^  name: web$`).ReplaceAllString(guideBlock(t, "yaml"), "$0\n  namespace: default"))
	web := h.Service("web", harness.HasCondition("LoadBalancerReady", metav1.ConditionTrue))
	assert.Contains(t, harness.Address(web), "edge")
	nodePort := fmt.Sprint(web.Spec.Ports[0].NodePort)
	exits(t, h.Run(setup, "describe", "service", "web"), 0, "edge-443",
		network.instance, nodePort, "tcp/"+nodePort+" from sg-")

	assert.Contains(t, tofu("plan", "-detailed-exitcode"), "No changes.")

	h.DeleteService("web")
	h.AwaitServiceGone("web")
	assert.NotContains(t, exits(t, h.Run(setup, "cleanup", "--cluster-id=blue", "--force"), 0).Stdout, "edge")
}

// guideBlock returns the guide's first code block in the language.
func guideBlock(t *testing.T, language string) string {
	guide, err := os.ReadFile("../docs/guides/terraform.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(guide)
	require.NotNil(t, block)
	return string(block[1])
}

// newTofu returns a function that runs OpenTofu on the files, and requires success. The provider is the one
// that conda-forge installs beside it, so nothing is downloaded.
func newTofu(t *testing.T, files map[string]string) func(args ...string) string {
	link, err := exec.LookPath("tofu")
	require.NoError(t, err, "run hack/tools.sh tofu, and put .tools/bin on PATH")
	program, err := filepath.EvalSymlinks(link)
	require.NoError(t, err)
	providers, err := filepath.Glob(filepath.Join(filepath.Dir(program), "../plugins/*/hashicorp/aws/*/*"))
	require.NoError(t, err)
	require.NotEmpty(t, providers, "%s has no AWS provider beside it; run hack/tools.sh tofu", program)

	dir := t.TempDir()
	files["tofu.rc"] = fmt.Sprintf("provider_installation {\n  dev_overrides {\n    \"hashicorp/aws\" = %q\n  }\n}\n",
		providers[0])
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return func(args ...string) string {
		t.Helper()
		began := time.Now()
		command := exec.CommandContext(t.Context(), program, append(args, "-no-color", "-input=false")...)
		command.Dir = dir
		command.Env = []string{
			"HOME=" + dir, "TF_CLI_CONFIG_FILE=" + filepath.Join(dir, "tofu.rc"), "AWS_EC2_METADATA_DISABLED=true",
			// Nothing listens there, so a call that is not for loopback goes nowhere.
			"HTTP_PROXY=http://127.0.0.1:1", "HTTPS_PROXY=http://127.0.0.1:1", "NO_PROXY=127.0.0.1",
		}
		output, err := command.CombinedOutput()
		require.NoError(t, err, "tofu %s:\n%s", args[0], output)
		t.Logf("tofu %s took %s", args[0], time.Since(began).Round(time.Second))
		return string(output)
	}
}

type motoNetwork struct{ vpc, subnet, instance string }

// installCluster makes a VPC with one subnet, and an instance of cluster blue.
func installCluster(t *testing.T, url string) motoNetwork {
	api := ec2.New(ec2.Options{
		Region: "us-east-1", BaseEndpoint: &url,
		Credentials: credentials.NewStaticCredentialsProvider("installer", "simulated", ""),
	})
	tagged := func(kind ec2types.ResourceType) []ec2types.TagSpecification {
		tag := ec2types.Tag{Key: aws.String("kubernetes.io/cluster/blue"), Value: aws.String("owned")}
		return []ec2types.TagSpecification{{ResourceType: kind, Tags: []ec2types.Tag{tag}}}
	}
	vpc, err := api.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: aws.String("10.0.0.0/16")})
	require.NoError(t, err)
	subnet, err := api.CreateSubnet(t.Context(), &ec2.CreateSubnetInput{
		VpcId: vpc.Vpc.VpcId, CidrBlock: aws.String("10.0.0.0/24"), AvailabilityZone: aws.String("us-east-1a"),
	})
	require.NoError(t, err)
	group, err := api.CreateSecurityGroup(t.Context(), &ec2.CreateSecurityGroupInput{
		VpcId: vpc.Vpc.VpcId, GroupName: aws.String("nodes"), Description: aws.String("nodes"),
		TagSpecifications: tagged("security-group"),
	})
	require.NoError(t, err)
	launched, err := api.RunInstances(t.Context(), &ec2.RunInstancesInput{
		ImageId: aws.String("ami-12345678"), InstanceType: "m5.large", MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		SubnetId: subnet.Subnet.SubnetId, SecurityGroupIds: []string{*group.GroupId},
		TagSpecifications: tagged("instance"),
	})
	require.NoError(t, err)
	return motoNetwork{vpc: *vpc.Vpc.VpcId, subnet: *subnet.Subnet.SubnetId, instance: *launched.Instances[0].InstanceId}
}
