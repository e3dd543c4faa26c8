package fake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"mooring.dev/mooring/cloud"
)

// Operation names a call to the fake cloud, for faults, the call log and metrics.
type Operation string

// The operations that read.
const (
	GetAccount       Operation = "GetAccount"
	GetInstances     Operation = "GetInstances"
	FindInstances    Operation = "FindInstances"
	ListInstances    Operation = "ListInstances"
	DescribeBalancer Operation = "DescribeBalancer"
	ListTargets      Operation = "ListTargets"
	ListResources    Operation = "ListResources"
	ListRoutes       Operation = "ListRoutes"
)

// The operations that write.
const (
	CreateBalancer    Operation = "CreateBalancer"
	UpdateBalancer    Operation = "UpdateBalancer"
	DeleteBalancer    Operation = "DeleteBalancer"
	SetListener       Operation = "SetListener"
	DeleteListener    Operation = "DeleteListener"
	CreatePool        Operation = "CreatePool"
	UpdatePool        Operation = "UpdatePool"
	DeletePool        Operation = "DeletePool"
	SetTargets        Operation = "SetTargets"
	CreateGroup       Operation = "CreateGroup"
	UpdateGroup       Operation = "UpdateGroup"
	DeleteGroup       Operation = "DeleteGroup"
	CreateRule        Operation = "CreateRule"
	DeleteRule        Operation = "DeleteRule"
	SetMarks          Operation = "SetMarks"
	CreateRoute       Operation = "CreateRoute"
	DeleteRoute       Operation = "DeleteRoute"
	TerminateInstance Operation = "TerminateInstance"
	DeleteVolume      Operation = "DeleteVolume"
	DeleteSnapshot    Operation = "DeleteSnapshot"
)

var (
	instanceReads = []Operation{GetInstances, FindInstances, ListInstances}

	listings = append([]Operation{ListResources, ListRoutes}, instanceReads...)
	reads    = append([]Operation{GetAccount, DescribeBalancer, ListTargets}, listings...)
	writes   = []Operation{
		CreateBalancer, UpdateBalancer, DeleteBalancer, SetListener, DeleteListener, CreatePool, UpdatePool, DeletePool,
		SetTargets, CreateGroup, UpdateGroup, DeleteGroup, CreateRule, DeleteRule, SetMarks, CreateRoute, DeleteRoute,
		TerminateInstance, DeleteVolume, DeleteSnapshot,
	}
)

// Writes reports whether the operation can change the cloud.
func (o Operation) Writes() bool { return slices.Contains(writes, o) }

// Call is a line of the call log, written when the call arrives.
type Call struct {
	Operation Operation `json:"operation"`
	// Subject is the ID or name that a write acts on.
	Subject string `json:"subject,omitempty"`
	// Effect and Kind are those of the fault that struck it, if any.
	Effect Effect          `json:"effect,omitempty"`
	Kind   cloud.ErrorKind `json:"kind,omitempty"`
}

const (
	callTimeout = 30 * time.Second
	// pollInterval is how often a hung call, or a Server, looks at the state file.
	pollInterval = 50 * time.Millisecond
)

// client makes calls, each subject to the faults in the state file.
type client struct {
	store   *store
	observe cloud.Observer
	delays  cloud.Delays
}

func (c *client) read(ctx context.Context, operation Operation) (*State, error) {
	state, _, err := c.readWithEffect(ctx, operation)
	return state, err
}

func (c *client) readWithEffect(ctx context.Context, operation Operation) (seen *State, effect Effect, err error) {
	err = c.call(ctx, Call{Operation: operation}, func(_ context.Context, struck Effect) error {
		state, err := c.store.view()
		if err == nil {
			seen, effect = state.readable(), struck
		}
		return err
	})
	return seen, effect, err
}

// list makes a call whose reply a fault can shorten, or make stale.
func list[T any](ctx context.Context, c *client, operation Operation, collect func(*State) []T) ([]T, error) {
	state, effect, err := c.readWithEffect(ctx, operation)
	if err != nil {
		return nil, err
	}
	if effect == StaleInstances {
		state = state.withoutPodAddresses()
	}
	return shortened(collect(state), effect), nil
}

func (c *client) write(ctx context.Context, operation Operation, subject string, change func(*State) error) error {
	if err := cloud.CheckWrite(ctx); err != nil {
		return err
	}
	return c.call(ctx, Call{Operation: operation, Subject: subject}, func(ctx context.Context, _ Effect) error {
		return c.store.update(ctx, change)
	})
}

func (c *client) call(ctx context.Context, call Call, carryOut func(context.Context, Effect) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began := time.Now()
	err := c.withFaults(ctx, call, carryOut)
	if err != nil {
		err = cloud.Classify(cloud.KindOf(err), fmt.Errorf("%s: %w", call.Operation, err))
	}
	if c.observe != nil {
		c.observe("fake:"+string(call.Operation), time.Since(began), err)
	}
	return err
}

func (c *client) withFaults(ctx context.Context, call Call, carryOut func(context.Context, Effect) error) error {
	state, err := c.store.view()
	if err != nil {
		return err
	}
	if err := sleep(ctx, time.Duration(state.Latency)); err != nil {
		return err
	}
	var fault Fault
	if slices.ContainsFunc(state.Faults, func(f Fault) bool { return f.matches(call.Operation) }) {
		err := c.store.update(ctx, func(s *State) error {
			fault = s.strike(call.Operation)
			return nil
		})
		if err != nil {
			return err
		}
	}
	call.Effect, call.Kind = fault.Effect, fault.Kind
	if err := c.log(call); err != nil {
		return err
	}
	switch fault.Effect {
	case Fail:
	case Hang:
		err = c.hang(ctx, call.Operation)
	case LoseReply:
		err = carryOut(ctx, fault.Effect)
	default:
		return carryOut(ctx, fault.Effect)
	}
	return errors.Join(fault.err(), err)
}

func (c *client) hang(ctx context.Context, operation Operation) error {
	hangs := func(f Fault) bool { return f.Effect == Hang && f.covers(operation) }
	for {
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
		state, err := c.store.view()
		if err != nil || !slices.ContainsFunc(state.Faults, hangs) {
			return err
		}
	}
}

// log appends to the call log only if there is one, so that none grows unread.
func (c *client) log(call Call) error {
	file, err := os.OpenFile(c.store.logPath(), os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(call), file.Close())
}

func (s *store) logPath() string { return s.path + ".calls" }

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err()
}
