package aws

import (
	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/loadbalancers"
)

var (
	_ cloud.OfflineDriver = (*Driver)(nil)
	_ cloud.Previewer     = (*backend)(nil)
)

// Offline implements cloud.OfflineDriver.
func (d *Driver) Offline() cloud.Backend {
	return &backend{config: d, Provider: loadbalancers.New(d.loadBalancers(), nil, nil, nil, nil)}
}
