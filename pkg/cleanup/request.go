package cleanup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mooring.dev/mooring/cloud"
)

// Request is what a person asks `mooring cleanup` to delete.
type Request struct {
	Cluster cloud.ClusterID
	// Include adds kinds that no cloud controller made.
	Include []cloud.Kind
	// VolumeSnapshots also deletes the snapshots that a CSI driver made, which may be backups.
	VolumeSnapshots bool
	// Only chooses among clusters that have the same ID, by cluster UID or by network.
	Only []string
	// Force goes on although the cluster is alive.
	Force bool
	// ServicesOnly keeps what the cluster's other cloud controller made.
	ServicesOnly bool
}

// Verdict is what a Request means for one listing.
type Verdict struct {
	Rule Rule
	Plan Plan
	// Alive is what shows that the cluster still runs.
	Alive []cloud.Resource
	// Twins are the clusters that have the ID, if there are several.
	Twins []Twin
	// Stop says why the plan must not be carried out, if it must not.
	Stop error
}

// Scope is what must be listed for the request.
func (q Request) Scope() cloud.Scope {
	return cloud.Scope{Cluster: q.Cluster, KeepsInstances: !slices.Contains(q.Include, cloud.KindInstance)}
}

// Judge decides what goes. It fails if Only names something that the listing does not show.
func (q Request) Judge(found cloud.Inventory) (Verdict, error) {
	twins := findTwins(q.Cluster, found.Resources)
	ofAnotherTwin, err := twins.choose(q.Only)
	if err != nil {
		return Verdict{}, err
	}
	byTags := ForCluster(q.Cluster, q.Include...)
	usedElsewhere := keepWhatOtherRegionsHave(found.Elsewhere)

	var verdict Verdict
	verdict.Rule = func(r cloud.Resource) string {
		if !isOwn(q.Cluster, r) {
			return byTags(r)
		}
		return cmp.Or(q.leftToOtherController(r), ofAnotherTwin(r), usedElsewhere(r), q.mayBeBackup(r), byTags(r))
	}
	verdict.Plan = Decide(found.Resources, verdict.Rule, found.Holders...)
	for _, sign := range SignsOfLife(q.Cluster, slices.Concat(found.Resources, found.Elsewhere)) {
		if ofAnotherTwin(sign) == "" {
			verdict.Alive = append(verdict.Alive, sign)
		}
	}
	if twins.areSeveral() {
		verdict.Twins = twins.all
	}

	switch {
	case twins.areSeveral() && len(q.Only) == 0 && q.couldHarmATwin(verdict):
		verdict.Stop = fmt.Errorf("several clusters have the ID %s, so nothing was deleted; "+
			"choose one or more with --only: %s", q.Cluster, twins.describe())
	case len(verdict.Alive) > 0 && !q.Force:
		verdict.Stop = fmt.Errorf("cluster %s seems alive, since it has running instances or targets, "+
			"so nothing was deleted; stop it first, use --orphans, or add --force", q.Cluster)
	}
	return verdict, nil
}

func (q Request) leftToOtherController(r cloud.Resource) string {
	if !q.ServicesOnly || !r.OfOlderController() {
		return ""
	}
	return "the other cloud controller made it; only a cleanup without servicesOnly deletes it"
}

func (q Request) mayBeBackup(r cloud.Resource) string {
	if !r.VolumeSnapshot || q.VolumeSnapshots {
		return ""
	}
	return "it was made for a VolumeSnapshot, so it may be a backup; only --include=snapshots deletes it"
}

// Check is for Engine.Check: the first listing may have missed a reason to stop.
func (q Request) Check(found cloud.Inventory) error {
	verdict, err := q.Judge(found)
	return cmp.Or(err, verdict.Stop)
}

// couldHarmATwin is false for the load balancers of clusters that had the ID in turn, and are all gone.
func (q Request) couldHarmATwin(verdict Verdict) bool {
	hasInstances := slices.ContainsFunc(verdict.Twins, func(twin Twin) bool { return len(twin.Instances) > 0 })
	losesData := slices.ContainsFunc(verdict.Plan.Delete, func(item Item) bool { return item.HoldsData })
	return q.Force || len(verdict.Alive) > 0 || hasInstances || losesData
}

// keepWhatOtherRegionsHave keeps a resource that is also in a region that was not asked for, if the
// cluster has machines or volumes there. One deletion removes it from all its regions.
func keepWhatOtherRegionsHave(elsewhere []cloud.Resource) Rule {
	inhabited := map[string]bool{}
	for _, r := range elsewhere {
		if r.Kind == cloud.KindInstance || r.Kind == cloud.KindVolume {
			inhabited[r.Region] = true
		}
	}
	return func(r cloud.Resource) string {
		for region := range strings.SplitSeq(r.Region, ",") {
			if inhabited[region] {
				return fmt.Sprintf("it is also in %s, where the cluster has instances or volumes", region)
			}
		}
		return ""
	}
}
