package loadbalancer

import "mooring.dev/mooring/cloud"

// PoolInfos describes the load balancer's pools as they were last read. It is empty until then.
func (m Memory) PoolInfos() []cloud.PoolInfo {
	if m.targets == nil {
		return nil
	}
	return m.targets.Pools()
}
