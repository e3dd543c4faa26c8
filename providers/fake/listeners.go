package fake

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
)

func listenerOn(port cloud.Port) Listener { return Listener{Protocol: port.Protocol, Port: port.Port} }

// planListeners fills a pool before a listener uses it, and deletes leftovers last.
func (p *planner) planListeners() {
	present := lo.FromPtr(p.balancer).Listeners
	certificate, certificateExists := p.resolveCertificate(present)
	var wanted []Listener
	for _, port := range p.Ports {
		listener := listenerOn(port)
		old, exists := lo.Find(present, listener.samePort)
		if port.Protocol == cloud.TCP {
			listener.Certificate = certificate
			if !certificateExists {
				listener.Certificate = old.Certificate
			}
		}
		// A port that should have TLS is never opened without it.
		lacksTLS := port.Protocol == cloud.TCP && !certificateExists && !exists
		if port.NodePort == 0 && !p.PodTargets || port.Protocol == cloud.SCTP || lacksTLS {
			continue
		}
		wanted = append(wanted, listener)
		p.planListener(port, listener, old)
	}
	p.planLeftovers(present, wanted)
}

// planListener takes the zero Listener for old if the port has none.
func (p *planner) planListener(port cloud.Port, listener, old Listener) {
	oldPool := p.state.Pool(old.Pool)
	pool, works := p.planPool(port, oldPool)
	p.keptPools.Insert(pool.ID)
	step := cloud.SwitchAtOnce
	if oldPool != nil && oldPool.ID != pool.ID {
		step = p.switchFrom(oldPool, port, works).Next()
	}
	if step == cloud.SwitchLater {
		p.keepPool(oldPool, time.Duration(p.state.HealthDelay), "target group %s has no healthy target yet", pool.Name)
		return
	}
	listener.Pool = pool.ID
	if listener == old {
		return
	}
	drain := time.Duration(p.state.DrainDelay)
	drains := step == cloud.SwitchAndDrain && drain > 0
	if drains {
		p.keepDraining(oldPool, drain)
	}

	change := cloud.Change{
		Action: cloud.Update, Subject: "listener " + listener.String(),
		New: fmt.Sprintf("to node port %d", port.NodePort),
	}
	if old == (Listener{}) {
		change.Action = cloud.Create
	}
	if p.PodTargets {
		change.New = "to pods"
	}
	if listener.Certificate != "" {
		change.New += " with certificate " + listener.Certificate
	}
	p.editBalancer(change, SetListener, func(s *State, b *LoadBalancer) error {
		// The drain is recorded in the same write, so that a restart cannot skip it.
		if left := s.Pool(old.Pool); drains && left != nil {
			left.DrainedAt = time.Now().UTC().Add(drain)
		}
		// A new pool has got its ID by now.
		listener.Pool = pool.ID
		return s.setListener(b, listener)
	})
}

// switchFrom describes the port's move from its present pool to the one that it should have.
func (p *planner) switchFrom(old *Pool, port cloud.Port, newWorks bool) cloud.Switch {
	move := cloud.Switch{
		Inherited:  (old.Inherited || !old.OwnerTags.madeFor(p.Spec)) && !p.wants(old),
		NewWorks:   newWorks,
		NewIsEmpty: len(p.Targets) == 0,
	}
	if p.PodTargets {
		move.NewIsEmpty = len(p.Pods) == 0
	}
	// After a node port edit the old pool is dead, but a last owner's Nodes still have theirs.
	if move.Inherited || old.serves(port) {
		move.Old = p.state.registered(p.balancer, old)
	}
	return move
}

// keepPool keeps a pool that is no longer wanted, and asks for another plan after the wait.
func (p *planner) keepPool(pool *Pool, wait time.Duration, format string, args ...any) {
	p.keptPools.Insert(pool.ID)
	p.waiting = fmt.Sprintf(format, args...)
	p.wait = max(wait, time.Second)
}

func (p *planner) keepDraining(pool *Pool, wait time.Duration) {
	p.keepPool(pool, wait, "target group %s stays until its connections have moved", pool.Name)
}

func (p *planner) planLeftovers(present, wanted []Listener) {
	for _, listener := range present {
		if !slices.ContainsFunc(wanted, listener.samePort) {
			change := cloud.Change{Action: cloud.Delete, Subject: "listener " + listener.String()}
			p.editBalancer(change, DeleteListener, func(_ *State, b *LoadBalancer) error {
				b.Listeners = slices.DeleteFunc(b.Listeners, listener.samePort)
				return nil
			})
		}
	}
	for _, pool := range p.state.Pools {
		if !p.owns(pool.Object) || p.keptPools.Has(pool.ID) {
			continue
		}
		if wait := time.Until(pool.DrainedAt); wait > 0 {
			p.keepDraining(&pool, wait)
			continue
		}
		p.plan.RetiredPools = append(p.plan.RetiredPools, cloud.PoolID(pool.ID))
		change := cloud.Change{Action: cloud.Delete, Subject: "target group " + pool.Name}
		p.step(change, DeletePool, &pool.ID, func(s *State) error {
			return s.Delete(cloud.KindTargetGroup, pool.ID)
		})
	}
}

// resolveCertificate returns the ID of the certificate that the Service names, and false if that does not exist.
func (p *planner) resolveCertificate(present []Listener) (string, bool) {
	if p.certificate == "" {
		return "", true
	}
	certificate, exists := lo.Find(p.state.Certificates, func(c Certificate) bool {
		return c.ID == p.certificate || c.Name == p.certificate
	})
	if !exists {
		p.unsafe(cloud.InvalidSetting, "annotation %s names %.200q, which is no certificate",
			certificateKey, p.certificate)
		p.referToKeptCertificates(present)
		return "", false
	}
	p.plan.References = append(p.plan.References, cloud.Reference{
		Kind: cloud.Certificates, ID: certificate.ID, Aliases: lo.Compact([]string{certificate.Name}),
		Attached: slices.ContainsFunc(present, func(l Listener) bool { return l.Certificate == certificate.ID }),
	})
	return certificate.ID, true
}

// planPool returns the port's pool. A new one gets its ID when it is created. It also reports
// whether the pool can take the traffic now.
func (p *planner) planPool(port cloud.Port, old *Pool) (pool *Pool, works bool) {
	wanted := p.poolFor(port)
	if p.RemoveOnly && !p.PodTargets && old != nil && old.ServicePort == 0 {
		// The target network may be the setting that is unreadable.
		wanted.Family = old.family()
	}
	pool = findFunc(p.state.Pools, func(pool *Pool) bool { return pool.sameKind(wanted) && p.owns(pool.Object) })
	if pool == nil {
		return wanted, p.createPool(wanted, old)
	}
	if pool.HealthPort != wanted.HealthPort {
		p.editPool(cloud.Change{
			Action: cloud.Update, Subject: "health check port of " + pool.Name,
			Old: fmt.Sprint(pool.HealthPort), New: fmt.Sprint(wanted.HealthPort),
		}, UpdatePool, &pool.ID, func(_ *State, pool *Pool) { pool.HealthPort = wanted.HealthPort })
	}
	return pool, slices.Contains(p.WorkingPools, cloud.PoolID(pool.ID))
}

// createPool reports whether the pool will work as soon as it is filled.
func (p *planner) createPool(pool, old *Pool) bool {
	pool.OwnerTags, pool.Name = p.tags(), fmt.Sprintf("%s.%s-%d", p.name(), pool.Protocol, pool.NodePort)
	targets := p.Targets
	if p.PodTargets {
		targets, pool.Name = p.Pods, fmt.Sprintf("%s.%s-%d-pods", p.name(), pool.Protocol, pool.ServicePort)
	}
	if pool.Family != "" {
		pool.Name += "-" + string(pool.Family)
	}
	p.create(cloud.Change{Action: cloud.Create, Subject: "target group " + pool.Name}, CreatePool, pool.Name,
		func(s *State) (err error) {
			pool.ID, err = s.createPool(*pool)
			return err
		})
	info, present := pool.info(), sets.New(texts(lo.FromPtr(old).Targets)...)
	refs := lo.FilterMap(targets, func(target cloud.Target, _ int) (cloud.TargetRef, bool) {
		ref, holds := info.Ref(target)
		// If no Node may join, the new pool gets only those of the pool that it replaces.
		mayJoin := p.PodTargets || !p.RemoveOnly || present.Has(ref.ID)
		return ref, holds && mayJoin && target.Instance.State == cloud.Running
	})
	if len(refs) > 0 {
		ids := lo.Map(refs, func(ref cloud.TargetRef, _ int) string { return ref.ID })
		change := cloud.Change{Action: cloud.Update, Subject: "targets of " + pool.Name, New: cloud.Summarize(ids)}
		// A machine that has gone since the plan was made is left for the next sync of targets.
		p.editPool(change, SetTargets, &pool.ID, func(s *State, pool *Pool) { s.register(pool, refs) })
	}
	return len(refs) > 0 && p.state.HealthDelay == 0
}
