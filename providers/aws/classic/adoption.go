package classic

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/apimachinery/pkg/util/sets"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/model"
	"mooring.dev/mooring/providers/aws/plan"
)

// swapPoll is short, because from the moment that a new instance is healthy until the listeners move, it gets traffic
// on the wrong node port.
const swapPoll = 2 * time.Second

// overlap is how far the move from the previous owner's instances has come. A classic load balancer has one list of
// instances, one health check, and one node port for each listener. So where the ports differ, the steps are: register
// the Service's Nodes, move the check, and move the listeners as soon as one Node passes it.
type overlap struct {
	// keepsCheck and keepsNodePorts leave those as found, for now.
	keepsCheck, keepsNodePorts bool
	// stranded are the previous owner's instances, if the listeners now move to node ports that they do not have.
	stranded []cloud.TargetRef
}

// ownInstances returns the IDs of the Service's Nodes, those that are leaving included.
func (p *planner) ownInstances() sets.Set[string] {
	ids := sets.New[string]()
	for target := range p.Spec.AllTargets() {
		ids.Insert(string(target.Instance.ID))
	}
	return ids
}

func (p *planner) describesOtherInstances() bool {
	own := p.ownInstances()
	for _, instance := range p.found.Instances {
		if !own.Has(aws.ToString(instance.InstanceId)) {
			return true
		}
	}
	return false
}

// listInstances returns the registered instances: the Service's, and the others.
func (p *planner) listInstances(ctx context.Context) (own, others []cloud.RegisteredTarget, err error) {
	instances := livePool(p.Builder)
	registered, err := cloud.ListTargets(ctx, instances)
	ownIDs := p.ownInstances()
	for _, target := range registered {
		if ownIDs.Has(target.ID) {
			own = append(own, target)
		} else {
			others = append(others, target)
		}
	}
	return own, others, err
}

// hasOtherInstances is the plan.OldPathCheck. An instance that drains is listed only with its health.
func (p *planner) hasOtherInstances(ctx context.Context) (bool, error) {
	_, others, err := p.listInstances(ctx)
	mayGetTraffic := func(target cloud.RegisteredTarget) bool { return target.Health != cloud.Unused }
	return slices.ContainsFunc(others, mayGetTraffic), err
}

func (p *planner) movesNodePorts() bool {
	return slices.ContainsFunc(p.Want.Listeners, func(want model.Listener) bool {
		found, exists := p.listeners[want.Port]
		return exists && found.nodePort != want.NodePort
	})
}

func isHealthy(target cloud.RegisteredTarget) bool { return target.Health == cloud.Healthy }

// chooseOverlap sets p.overlap. check is the wanted one.
func (p *planner) chooseOverlap(ctx context.Context, check model.HealthCheck) error {
	movesCheck := p.check.Target() != check.Target()
	movesListeners := p.movesNodePorts()
	if p.Live == nil || !movesCheck && !movesListeners || !p.describesOtherInstances() {
		return nil
	}
	own, others, err := p.listInstances(ctx)
	if err != nil || !slices.ContainsFunc(others, isHealthy) {
		return err
	}
	if slices.ContainsFunc(own, isHealthy) {
		if movesListeners {
			for _, target := range others {
				p.overlap.stranded = append(p.overlap.stranded, target.TargetRef)
			}
		}
		return nil
	}

	// The old instances fail the new check, so it starts only when the new ones can pass it.
	registration := "registration with " + p.Live.DNS
	if len(own) == 0 {
		p.Writer.Waits.Start(registration)
	}
	delay := model.Timing(model.Classic, p.Writer.Delays).RegistrationDelay
	p.overlap.keepsCheck = movesCheck && p.Writer.Waits.Running(registration, delay)
	p.overlap.keepsNodePorts = movesListeners
	if p.overlap.keepsCheck || p.overlap.keepsNodePorts {
		p.Wait("the load balancer keeps its old targets: none of the Service's Nodes is healthy yet")
		p.Blocked(func(cloud.Port) bool { return true }, plan.ServedByOldTargets)
	}
	if len(own) > 0 {
		p.Pending = swapPoll
	}
	return nil
}

// planStranded deregisters the instances that would pass for healthy a while longer, and fail every request.
func (p *planner) planStranded() {
	stranded := p.overlap.stranded
	if len(stranded) == 0 {
		return
	}
	p.Add(cloud.Update, "targets of "+*p.name, plan.SummarizeTargets(stranded), "",
		func(ctx context.Context) error { return newPool(p.Builder, p.check).Remove(ctx, stranded) })
}
