package cloud

// PolicyWriter is a Driver whose cloud can limit credentials to one cluster's resources.
type PolicyWriter interface {
	// AccessPolicy returns the narrowest policy under which the controller works. It uses no network.
	AccessPolicy(request PolicyRequest) (AccessPolicy, error)
}

// PolicyRequest holds the settings that a policy depends on, beside the Driver's own.
type PolicyRequest struct {
	Cluster ClusterID
	// VPC, if set, outranks the Driver's.
	VPC       string
	Adoptable []ResourceID
	// Routes means that the controller makes pod routes.
	Routes bool
	// ServicesOnly means that another cloud controller runs beside it.
	ServicesOnly bool
}

// AccessPolicy is a policy in the cloud's own format.
type AccessPolicy struct {
	Document []byte
	// Notes say what a person must know to use it.
	Notes []string
}
