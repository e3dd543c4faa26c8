package model

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mooring.dev/mooring/cloud"
)

// The names and descriptions that show who created a resource. Every later release must read them.
const (
	ClassicGroupPrefix = "k8s-elb-"
	PartPrefix         = "k8s-"
	// OldTargetGroupPrefix is from before cloud-provider-aws named target groups for their Service.
	OldTargetGroupPrefix = "k8s-tg-"

	CloudProviderAWSGroupDescription = "[k8s] Managed SecurityGroup for LoadBalancer"
	BackendGroupDescription          = "Network load balancers of a Kubernetes cluster, as its Nodes know them"

	ProxyPolicyName = "k8s-proxyprotocol-enabled"
	TLSPolicyPrefix = "k8s-SSLNegotiationPolicy-"

	digestLength  = 10
	maxNameLength = 32
)

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)

// NamePrefix starts the names of a Service's parts, as in cloud-provider-aws.
func NamePrefix(service cloud.Service) string {
	namespace := notAlphanumeric.ReplaceAllString(service.Namespace, "")
	name := notAlphanumeric.ReplaceAllString(service.Name, "")
	return fmt.Sprintf("%s%.8s-%.8s-", PartPrefix, namespace, name)
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])[:digestLength]
}

// ServicesOnlyName is a load balancer's default name with servicesOnly.
func ServicesOnlyName(service cloud.Service) string {
	return NamePrefix(service) + digest(string(service.UID))
}

// defaultName is cloud-provider-aws's, unless that controller still runs and would find the load balancer by it.
// A replacement's ends with its generation.
func defaultName(spec cloud.Spec) string {
	name := spec.Service.LegacyName()
	if spec.ServicesOnly {
		name = ServicesOnlyName(spec.Service)
	}
	if spec.NewGeneration == 0 {
		return name
	}
	suffix := "-" + strconv.Itoa(spec.NewGeneration)
	return name[:min(len(name), maxNameLength-len(suffix))] + suffix
}

// TargetGroupName holds the UID and all that cannot be changed in place, so that
// the name proves the owner where tags cannot be read.
func TargetGroupName(service cloud.Service, balancerName string, key TargetGroupKey) string {
	if key.PodsOf != 0 {
		balancerName += " pods of " + portText(key.PodsOf)
	}
	return NamePrefix(service) + digest(string(service.UID), balancerName, strconv.Itoa(int(key.Port)),
		string(key.Protocol), string(key.TargetType), string(key.Family))
}

// OwnGroupName gives a classic load balancer's group cloud-provider-aws's name where
// it can, so that after a rollback that controller would use it too.
func OwnGroupName(service cloud.Service, kind Kind, balancerName string) (name, description string) {
	if kind == Classic && balancerName == service.LegacyName() {
		return ClassicGroupPrefix + balancerName,
			fmt.Sprintf("Security group for Kubernetes ELB %s (%s)", balancerName, service)
	}
	return NamePrefix(service) + digest(string(service.UID), balancerName),
		fmt.Sprintf("Load balancer of Kubernetes Service %s", service)
}

// BackendGroupName has a digest because group names ignore case and IDs do not, and
// because two clusters may have been given one ID.
func BackendGroupName(cluster cloud.Cluster) string {
	return fmt.Sprintf("%sbackend-%s-%s", PartPrefix, cluster.ID, digest(string(cluster.ID), string(cluster.UID)))
}

// CloudProviderAWSGroupName depends on the --cluster-name that cloud-provider-aws had.
func CloudProviderAWSGroupName(clusterName string, service cloud.Service) string {
	sum := sha256.Sum256([]byte(clusterName + service.Name + service.Namespace + string(service.UID)))
	return NamePrefix(service) + hex.EncodeToString(sum[:])[:digestLength]
}

// NamedByCloudProviderAWS reports whether cloud-provider-aws gave the target group its name
// for this cluster and Service. The name covers the Service's port, which the group
// does not record, so every port is tried.
func NamedByCloudProviderAWS(cluster cloud.ClusterID, service cloud.Service, group *TargetGroup) bool {
	suffix, found := strings.CutPrefix(group.Name, NamePrefix(service))
	want, err := hex.DecodeString(suffix)
	if !found || err != nil || len(suffix) != digestLength {
		return false
	}
	head := string(cluster) + service.Namespace + service.Name
	// The check may have been edited in place since: try the defaults too.
	checks := []string{fmt.Sprintf("%s%d", group.Check.Protocol, group.Check.Interval), "TCP30", "HTTP10"}
	slices.Sort(checks)
	for _, check := range slices.Compact(checks) {
		tail := fmt.Sprintf("%d%s%s%s", group.Port, group.Protocol, group.TargetType, check)
		if somePortGives(want, head, tail) {
			return true
		}
	}
	return false
}

// somePortGives reports whether, for some port number, the SHA-1 of head, port and tail starts with the digest.
func somePortGives(digest []byte, head, tail string) bool {
	var input []byte
	for port := int64(1); port <= MaxPort; port++ {
		input = append(input[:0], head...)
		input = strconv.AppendInt(input, port, 10)
		input = append(input, tail...)
		sum := sha1.Sum(input)
		if bytes.HasPrefix(sum[:], digest) {
			return true
		}
	}
	return false
}
