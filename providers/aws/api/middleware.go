package api

import (
	"context"
	"strings"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/pace"
)

const (
	// attemptTimeout bounds one request.
	attemptTimeout = 20 * time.Second
	// CallTimeout bounds a call with its retries and waits.
	CallTimeout = 2 * time.Minute
)

// calls is what every request passes through: deadline, pacing, observer and classification.
type calls struct {
	observe cloud.Observer
	limits  *limits
}

func newCalls(observer cloud.Observer, multiplier float64) *calls {
	return &calls{
		observe: observer,
		limits:  &limits{multiplier: multiplier, limiters: map[bucket]*pace.Limiter{}},
	}
}

func (c *calls) install(stack *middleware.Stack) error {
	call := middleware.InitializeMiddlewareFunc("MooringCall", c.call)
	if err := stack.Initialize.Add(call, middleware.After); err != nil {
		return err
	}
	attempt := middleware.FinalizeMiddlewareFunc("MooringAttempt", c.attempt)
	return stack.Finalize.Insert(attempt, "Retry", middleware.After)
}

// call runs once for each call, around the SDK's retries.
func (c *calls) call(
	ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
) (middleware.InitializeOutput, middleware.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	out, meta, err := next.HandleInitialize(ctx, in)
	return out, meta, Classify(actionOf(ctx), err)
}

// attempt runs for each request, retries included.
func (c *calls) attempt(
	ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler,
) (middleware.FinalizeOutput, middleware.Metadata, error) {
	service := awsmiddleware.GetServiceID(ctx)
	operation := awsmiddleware.GetOperationName(ctx)
	if err := c.limits.wait(ctx, service, operation); err != nil {
		return middleware.FinalizeOutput{}, middleware.Metadata{}, err
	}
	// The lease may have been lost during the wait, or since the last attempt.
	if isWrite(service, operation) {
		if err := cloud.CheckWrite(ctx); err != nil {
			return middleware.FinalizeOutput{}, middleware.Metadata{}, finalError{err}
		}
	}

	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	began := time.Now()
	out, meta, err := next.HandleFinalize(ctx, in)

	action := actionOf(ctx)
	classified := Classify(action, err)
	c.observe(action, time.Since(began), classified)
	if cloud.KindOf(classified) == cloud.Throttled {
		c.limits.throttled(service, operation)
	}
	return out, meta, err
}

// actionOf names the call as IAM does.
func actionOf(ctx context.Context) string {
	prefix := "elasticloadbalancing:"
	switch awsmiddleware.GetServiceID(ctx) {
	case ec2.ServiceID:
		prefix = "ec2:"
	case sts.ServiceID:
		prefix = "sts:"
	case "Auto Scaling":
		prefix = "autoscaling:"
	case "Resource Groups Tagging API":
		prefix = "tag:"
	case "ACM":
		prefix = "acm:"
	case "IAM":
		prefix = "iam:"
	}
	return prefix + awsmiddleware.GetOperationName(ctx)
}

func isWrite(service, operation string) bool {
	if service == sts.ServiceID {
		return false
	}
	for _, verb := range []string{"Describe", "Get", "List", "Simulate"} {
		if strings.HasPrefix(operation, verb) {
			return false
		}
	}
	return true
}

// finalError tells the SDK not to retry.
type finalError struct{ error }

func (finalError) RetryableError() bool { return false }
func (e finalError) Unwrap() error      { return e.error }
