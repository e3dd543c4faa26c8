package subnets

import (
	"github.com/samber/lo"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// Preview has the problems and the refusal that placing a new load balancer would, whatever subnets the account has.
func Preview(b *plan.Builder) error {
	subnets := len(lo.Uniq(b.Want.Subnets))
	checkCount := func(key string, addresses int) {
		if subnets > 0 && addresses > 0 && addresses != subnets {
			b.Problemf(cloud.Blocking, cloud.InvalidSetting,
				"annotation %s has %d addresses; allowed: one for each of the %d subnets in annotation %s",
				key, addresses, subnets, model.KeySubnets)
		}
	}
	checkCount(model.KeyEIPs.String(), len(b.Want.ElasticIPs))
	checkCount(model.KeyPrivateIPs.String(), len(b.Want.PrivateIPs))
	if b.Want.IPv6 {
		return nil
	}
	return checkIPv4Pods(b)
}
