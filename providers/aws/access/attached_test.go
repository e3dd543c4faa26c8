package access

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/securitygroups"
)

func TestAnAttachedServicesRuleForARangeAdmitsClients(t *testing.T) {
	const attached = securitygroups.AttachPrefix + "blue/default/web"
	open := securitygroups.PortRule("tcp", 8080, "0.0.0.0/0")
	node := &securitygroups.Group{
		Rules: securitygroups.Rules{open: attached, securitygroups.PortRule("tcp", 8080, "sg-1"): attached},
	}
	var group model.TargetGroup
	group.Protocol = "TCP"
	group.Port = 8080
	assert.Equal(t, securitygroups.Rules{open: attached}, clientRulesFor(&group, node))
}
