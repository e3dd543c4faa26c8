package nodehold

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"mooring.dev/mooring/pkg/hold"
	"mooring.dev/mooring/pkg/loadbalancer"
	"mooring.dev/mooring/pkg/nodes"
)

func TestExtend(t *testing.T) {
	since := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(seconds int) time.Time { return since.Add(time.Duration(seconds) * time.Second) }
	type departure = loadbalancer.Departure
	endsAt := func(seconds int) departure { return departure{Stage: nodes.Leaving, TrafficEnds: at(seconds)} }
	neverATarget := departure{Stage: nodes.Leaving}
	replaced := departure{Stage: nodes.Leaving, Use: loadbalancer.BeingReplaced}

	for name, c := range map[string]struct {
		departures   []departure
		started, now int
		wasFinal     bool
		until        int
		final        bool
	}{
		"no target is not held":            {departures: []departure{neverATarget}, final: true},
		"the last load balancer counts":    {departures: []departure{endsAt(191), endsAt(20)}, until: 191, final: true},
		"one has not seen the Node leave":  {departures: []departure{endsAt(191), {}}, until: 400},
		"one has seen only the drain":      {departures: []departure{{Stage: nodes.Draining}}, until: 400},
		"its replacement is starting":      {departures: []departure{replaced}, until: 400},
		"a late deregistration is bounded": {departures: []departure{endsAt(500)}, until: 400, final: true},
		"the last Node": {
			departures: []departure{{Stage: nodes.Leaving, Use: loadbalancer.LastResort}}, until: 190,
		},
		"a restart starts the wait again": {
			departures: []departure{neverATarget}, started: 20, now: 21, until: 210, final: true,
		},
		"a restart keeps a final time": {
			departures: []departure{{}}, started: 20, now: 21, wasFinal: true, until: 60, final: true,
		},
		"a hold that is over stays over": {departures: []departure{replaced}, now: 60, until: 60},
	} {
		t.Run(name, func(t *testing.T) {
			balancers := map[types.UID]balancer{"refused": {}}
			for i, one := range c.departures {
				balancers[types.UID(fmt.Sprint(i))] = balancer{Departures: loadbalancer.Departures{
					HasPools: true, Delay: 190 * time.Second, Limit: 400 * time.Second,
					Nodes: map[string]departure{"node": one},
				}}
			}
			record := hold.Record{Stage: nodes.Leaving, Since: since, Until: at(60), Final: c.wasFinal}
			next, _ := extend(record, "node", balancers, at(c.started), at(c.now))
			assert.Equal(t, at(c.until), next.Until)
			assert.Equal(t, c.final, next.Final)
		})
	}
}
