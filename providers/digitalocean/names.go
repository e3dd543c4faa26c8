package digitalocean

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mooring.dev/mooring/cloud"
)

// This file holds every format that is stored in the cloud. Later releases must
// keep reading them; docs/reference/digitalocean.md describes them.

const (
	maxNameLength = 255
	maxTagLength  = 255
	// maxClusterID leaves room in a tag for all that decides ownership.
	maxClusterID = 90

	uuidForm    = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	clusterForm = `[a-z0-9][a-z0-9-]*`
	labelForm   = `[a-z0-9-]{1,63}`
	recordForm  = `[0-9]{1,9}s(?:-from-[0-9]{1,11})?`

	namePrefix   = "mooring."
	firewallWord = "firewall"
)

var (
	uuidPattern      = regexp.MustCompile(`^` + uuidForm + `$`)
	clusterIDPattern = regexp.MustCompile(`^` + clusterForm + `$`)
	labelPattern     = regexp.MustCompile(`^` + labelForm + `$`)
	namePattern      = regexp.MustCompile(`^mooring\.(` + clusterForm + `)\.(` + uuidForm + `|firewall)` +
		`(?:\.(` + uuidForm + `))?(?:\.([1-9][0-9]{0,4}))?$`)
	ownerTagPattern = regexp.MustCompile(`^k8s:(` + clusterForm + `):(lb|fw|released|disowned|replacing)` +
		`:(` + uuidForm + `):(?:(made|adopted|taken)|(` + recordForm + `))` +
		`:(` + uuidForm + `)?:(` + uuidForm + `)?:(` + labelForm + `)?:(` + labelForm + `)?$`)
)

func isUUID(text string) bool { return uuidPattern.MatchString(text) }

// clusterTag is the tag by which installers and the CSI driver label a cluster's resources.
func clusterTag(cluster cloud.ClusterID) string { return "k8s:" + string(cluster) }

// clustersIn returns what follows "k8s:" in the tags: cluster IDs, and roles.
func clustersIn(tags []string) []cloud.ClusterID {
	var clusters []cloud.ClusterID
	for _, tag := range tags {
		if id, ok := strings.CutPrefix(strings.ToLower(tag), "k8s:"); ok && id != "" && !strings.Contains(id, ":") {
			clusters = append(clusters, cloud.ClusterID(id))
		}
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}

// initialName is the name under which a resource is created. It shows the owner until a
// claim does:
//
//	mooring.<cluster>.<Service UID, or "firewall">[.<cluster UID>][.<generation>]
type initialName struct {
	cluster cloud.Cluster
	// service is empty for the firewall.
	service cloud.UID
	// generation is left out if it is zero.
	generation int
}

func (n initialName) String() string {
	owner := string(n.service)
	if owner == "" {
		owner = firewallWord
	}
	name := namePrefix + string(n.cluster.ID) + "." + owner
	if isUUID(string(n.cluster.UID)) {
		name += "." + string(n.cluster.UID)
	}
	if n.generation > 0 {
		name += "." + strconv.Itoa(n.generation)
	}
	return name
}

func parseInitialName(name string) (initialName, bool) {
	part := namePattern.FindStringSubmatch(name)
	if part == nil {
		return initialName{}, false
	}
	parsed := initialName{cluster: cloud.Cluster{ID: cloud.ClusterID(part[1]), UID: cloud.UID(part[3])}}
	if part[2] != firewallWord {
		parsed.service = cloud.UID(part[2])
	}
	// The pattern admits a number or nothing, which reads as zero.
	parsed.generation, _ = strconv.Atoi(part[4])
	return parsed, true
}

func isInitialName(name string, cluster cloud.ClusterID, service cloud.UID) bool {
	parsed, ok := parseInitialName(name)
	return ok && parsed.cluster.ID == cluster && parsed.service == service
}

// releasedName replaces the initial name of a released load balancer.
func releasedName(id string) string { return "released-" + id }

// tagKind is what an owner tag says about its resource.
type tagKind string

const (
	loadBalancerClaim tagKind = "lb"
	firewallClaim     tagKind = "fw"
	releasedTag       tagKind = "released"
	// disownedTag is a release that its Service may take back.
	disownedTag tagKind = "disowned"
	// recordTag says nothing of the owner. It has a cloud.ReplacementRecord in place of the origin.
	recordTag tagKind = "replacing"
)

// origin is how a resource came to its owner.
type origin string

const (
	made origin = "made"
	// adopted is one that Mooring made for another Service.
	adopted origin = "adopted"
	// taken is one that Mooring did not make.
	taken origin = "taken"
)

var origins = map[origin]cloud.Origin{made: cloud.Made, adopted: cloud.Adopted, taken: cloud.TakenOver}

// ownerTag is a tag attached to nothing, whose name says who owns a resource. The tags
// on a load balancer cannot be read back, and a firewall has none.
//
//	k8s:<cluster>:<kind>:<resource ID>:<origin>:<cluster UID>:<Service UID>:<namespace>:<name>
//
// Each of the last four may be empty.
type ownerTag struct {
	kind     tagKind
	resource string
	origin   origin
	record   string
	cluster  cloud.Cluster
	service  cloud.Service
}

func (t ownerTag) isClaim() bool { return t.kind == loadBalancerClaim || t.kind == firewallClaim }

// String leaves out what only helps people, if the tag would be too long. A release keeps
// its namespace instead, which decides who may adopt.
func (t ownerTag) String() string {
	if whole := t.render(); len(whole) <= maxTagLength {
		return whole
	}
	t.service.Name = ""
	if len(t.render()) > maxTagLength {
		if t.isClaim() {
			t.service.Namespace = ""
		} else {
			t.cluster.UID = ""
		}
	}
	return t.render()
}

// render leaves a field empty if it could not be read back.
func (t ownerTag) render() string {
	optional := func(value string, pattern *regexp.Regexp) string {
		if pattern.MatchString(value) {
			return value
		}
		return ""
	}
	return strings.Join([]string{
		clusterTag(t.cluster.ID),
		string(t.kind),
		t.resource,
		string(t.origin) + t.record,
		optional(string(t.cluster.UID), uuidPattern),
		optional(string(t.service.UID), uuidPattern),
		optional(t.service.Namespace, labelPattern),
		optional(t.service.Name, labelPattern),
	}, ":")
}

func parseOwnerTag(tag string) (ownerTag, bool) {
	part := ownerTagPattern.FindStringSubmatch(tag)
	if part == nil || len(tag) > maxTagLength {
		return ownerTag{}, false
	}
	if isRecord := tagKind(part[2]) == recordTag; isRecord != (part[5] != "") {
		return ownerTag{}, false
	}
	return ownerTag{
		cluster:  cloud.Cluster{ID: cloud.ClusterID(part[1]), UID: cloud.UID(part[6])},
		kind:     tagKind(part[2]),
		resource: part[3],
		origin:   origin(part[4]),
		record:   part[5],
		service:  cloud.Service{UID: cloud.UID(part[7]), Namespace: part[8], Name: part[9]},
	}, true
}
