package cloud

import "context"

// HealthLister is a TargetPool that can read its targets' health with fewer calls than List makes.
type HealthLister interface {
	// ListHealth is like List, but may leave out targets that the cloud does not check.
	ListHealth(ctx context.Context) ([]RegisteredTarget, error)
}
