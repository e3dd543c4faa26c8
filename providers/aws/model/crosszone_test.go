package model

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"mooring.dev/mooring/cloud"
)

func TestALocalServiceCrossesZonesUnlessItSaysOtherwise(t *testing.T) {
	t.Parallel()
	type notes = map[string]string
	const off = AttributeCrossZone + "=false"
	takenOver := &Existing{Kind: NLB, TakenOver: true}
	for name, test := range map[string]struct {
		annotations notes
		edit        func(*cloud.Spec)
		existing    *Existing
		// on is the load balancer's setting. usesDNS means that a zone may leave DNS.
		on, usesDNS bool
	}{
		"an NLB":             {on: true},
		"classic":            {annotations: notes{"type": "classic"}, on: true},
		"the annotation":     {annotations: notes{"cross-zone-load-balancing-enabled": "false"}, usesDNS: true},
		"the attribute":      {annotations: notes{"attributes": off}, usesDNS: true},
		"a target group's":   {annotations: notes{"target-group-attributes": off}, on: true, usesDNS: true},
		"Cluster":            {edit: func(s *cloud.Spec) { s.HealthCheckNodePort = 0 }, usesDNS: true},
		"pod targets":        {edit: func(s *cloud.Spec) { s.PodTargets = true }, usesDNS: true},
		"too many targets":   {edit: func(s *cloud.Spec) { s.Targets = make([]cloud.Target, 401) }, usesDNS: true},
		"taken over":         {edit: func(s *cloud.Spec) { s.TakenOver = true }, existing: takenOver, usesDNS: true},
		"and then upgraded":  {existing: takenOver, on: true},
		"LBC's own defaults": {existing: &Existing{Kind: NLB, HasLBCDefaults: true}, usesDNS: true},
	} {
		spec := specWith(test.annotations)
		spec.HealthCheckNodePort = 31000
		if test.edit != nil {
			test.edit(&spec)
		}
		lb, _ := Build(spec, Config{DefaultKind: NLB}, test.existing, nil)
		assert.Equal(t, test.on, lb.CrossZone, name)
		assert.Equal(t, test.on && lb.Kind == NLB, lb.Attributes[AttributeCrossZone] == "true", name)
		assert.Equal(t, test.usesDNS, lb.Timing(cloud.Delays{}).DNSDelay > 0, name)
	}
}
