package snapshot

import (
	"context"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// The default names of the leader lease.
const (
	// StandardLease is every cloud controller's.
	StandardLease = "cloud-controller-manager"
	// OwnLease is Mooring's with servicesOnly.
	OwnLease = "mooring"
)

// Lease is the leader lease of a cloud controller.
type Lease struct {
	Name, Holder string
	Renewed      time.Time
	// Held means that it has a holder, and has not run out.
	Held bool
	// Mooring means that Mooring renewed it last.
	Mooring bool
}

// Leases returns Mooring's lease and those of other cloud controllers. The ones that k3s
// and RKE2 embed have names that only end like the standard one.
func Leases(ctx context.Context, client kubernetes.Interface) ([]Lease, error) {
	list, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var leases []Lease
	for _, item := range list.Items {
		if lease := ReadLease(item); lease.Mooring || strings.HasSuffix(lease.Name, StandardLease) {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

// HeldByMooring reports whether a replica of Mooring leads by this lease.
func (l Lease) HeldByMooring() bool { return l.Held && l.Mooring }

// ReadLease says who holds a lease.
func ReadLease(item coordinationv1.Lease) Lease {
	lease := Lease{
		Name: item.Name, Holder: ptr.Deref(item.Spec.HolderIdentity, ""),
		Renewed: ptr.Deref(item.Spec.RenewTime, metav1.MicroTime{}).Time,
		// A field's manager is the name of the program that last wrote it.
		Mooring: slices.ContainsFunc(item.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return strings.Contains(entry.Manager, "mooring") && entry.FieldsV1 != nil &&
				strings.Contains(entry.FieldsV1.String(), "renewTime")
		}),
	}
	duration := time.Duration(ptr.Deref(item.Spec.LeaseDurationSeconds, 0)) * time.Second
	lease.Held = lease.Holder != "" && time.Since(lease.Renewed) <= duration
	return lease
}
