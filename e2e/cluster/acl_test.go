//go:build cluster && linux

package cluster_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/e2e/cluster"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// The ACL is on subnets that all Services share, so it blocks only a port that no other test uses.
func testNetworkACL(t *testing.T, f *fixture, kind cluster.Kind) {
	const blocked = 777
	service := f.Expose(t, kind, "acl", app, func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, cluster.Port(blocked))
	})
	service.AwaitReplies(t, f.Client, blocked, nil)

	aws := f.Cloud.(*cluster.AWS)
	denial := awssim.ACLEntry{Number: 90, Deny: true, Protocol: "6", CIDR: "0.0.0.0/0", FromPort: blocked, ToPort: blocked}
	acl := aws.Sim.AddNetworkACL(aws.Environment.Public, append(awssim.OpenACL(), denial)...)
	f.Await(t, "the ACL to stop the packets", func() error {
		if _, err := service.Request(t, f.Client, blocked); err == nil {
			return errors.New("it answers")
		}
		return nil
	})
	service.AwaitReplies(t, f.Client, cluster.WebPort, nil)
	assert.Regexp(t, `Broken: +network ACL: `+acl+` .* blocks TCP port 777 .* rule 90`,
		f.InstalledCommand(t, "describe", "service", cluster.Namespace+"/"+service.Name))

	aws.Sim.RemoveNetworkACL(acl)
	service.AwaitReplies(t, f.Client, blocked, nil)
}
