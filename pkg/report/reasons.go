package report

import "mooring.dev/mooring/cloud"

// The reasons that the shared layer gives, beside those in package cloud.
// docs/reference/events.md lists them all.
const (
	IdentityUnconfirmed cloud.Reason = "IdentityUnconfirmed"
	IdentityMismatch    cloud.Reason = "IdentityMismatch"

	InstanceNotFound  cloud.Reason = "InstanceNotFound"
	InstanceAmbiguous cloud.Reason = "InstanceAmbiguous"
	ForeignInstance   cloud.Reason = "ForeignInstance"
	InvalidProviderID cloud.Reason = "InvalidProviderID"
	InvalidNodeIP     cloud.Reason = "InvalidNodeIP"
	NetworkMissing    cloud.Reason = "NetworkMissing"
	NodeKept          cloud.Reason = "NodeKept"

	UnknownNetwork    cloud.Reason = "UnknownNetwork"
	NetworkForbidden  cloud.Reason = "NetworkForbidden"
	PolicyForbidden   cloud.Reason = "PolicyForbidden"
	MissingPermission cloud.Reason = "MissingPermission"
	DeletionBlocked   cloud.Reason = "DeletionBlocked"
	DriftRepaired     cloud.Reason = "DriftRepaired"
	Changed           cloud.Reason = "LoadBalancerChanged"
	Released          cloud.Reason = "LoadBalancerReleased"
	Orphaned          cloud.Reason = "OrphanedResources"
	FirewallChanged   cloud.Reason = "FirewallChanged"
)
