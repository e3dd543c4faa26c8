package testclouds

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws"
	awssim "mooring.dev/mooring/providers/aws/sim"
)

// confineAll makes every AWS TestCloud a confined one, to try a whole suite under the printed policy.
var confineAll = os.Getenv("MOORING_SCOPED_IAM") != ""

// holders are the access keys of a confined TestCloud.
type holders struct {
	mu    sync.Mutex
	byKey map[string]*holder
}

// holder is what one cluster's policy is printed from.
type holder struct {
	driver  *aws.Driver
	request cloud.PolicyRequest
}

// Confined gives each cluster's Driver credentials of its own, with the policy that `mooring iam-policy` prints.
func (w *AWS) Confined() *AWS {
	w.holders = &holders{byKey: map[string]*holder{}}
	return w
}

func (w *AWS) accessKey(cluster cloud.ClusterID) string {
	if w.holders == nil {
		return awssim.DefaultAccessKey
	}
	return fmt.Sprintf("AKIA%.8X", sha256.Sum256([]byte(cluster)))
}

// confine prints and applies the policy for the cluster's present config.
func (w *AWS) confine(cluster cloud.ClusterID, driver *aws.Driver) {
	if w.holders == nil {
		return
	}
	w.holders.mu.Lock()
	defer w.holders.mu.Unlock()
	key := w.accessKey(cluster)
	if w.holders.byKey[key] == nil {
		w.holders.byKey[key] = &holder{request: cloud.PolicyRequest{Cluster: cluster}}
	}
	w.holders.byKey[key].driver = driver
	w.applyPolicy(key)
}

func (w *AWS) applyPolicy(key string) {
	h := w.holders.byKey[key]
	policy, err := h.driver.AccessPolicy(h.request)
	w.must(err)
	w.Sim.SetKey(awssim.Key{
		ID: key, AccountID: w.accountID, Policy: awssim.Policy{Documents: []string{string(policy.Document)}},
	})
}

// offerForAdoption plays the operator. Just before a cluster tags a load balancer that has no owner or that another
// has released, it lists that under `adoptable` and applies the new policy.
func (w *AWS) offerForAdoption(call awssim.Call) {
	if w.holders == nil || call.Action != "AddTags" && call.Action != "RemoveTags" {
		return
	}
	id := cmp.Or(call.Params.Get("LoadBalancerNames.member.1"), call.Params.Get("ResourceArns.member.1"))
	if strings.HasPrefix(id, "arn:") && !strings.Contains(id, ":loadbalancer/") {
		return
	}
	state := w.Account.State()
	tags := state.LoadBalancers[id].Tags
	if classic, found := state.ClassicBalancers[id]; found {
		tags = classic.Tags
	}
	w.holders.mu.Lock()
	defer w.holders.mu.Unlock()
	h := w.holders.byKey[call.AccessKey]
	if h == nil || slices.Contains(h.request.Adoptable, cloud.ResourceID(id)) {
		return
	}
	released := strings.HasPrefix(tags["mooring.dev/owner"], "released:")
	ofAnother := released && tags["kubernetes.io/cluster/"+string(h.request.Cluster)] == ""
	ofNoService := tags["kubernetes.io/service-name"] == "" && tags["service.k8s.aws/stack"] == ""
	if ofAnother || ofNoService {
		h.request.Adoptable = append(h.request.Adoptable, cloud.ResourceID(id))
		w.applyPolicy(call.AccessKey)
	}
}
