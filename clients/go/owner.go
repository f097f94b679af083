package redislock

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// An owner is the state of one acquisition. Renewals refer to it and not to its Hold, which can therefore be collected.
type owner struct {
	settings
	locks      *Locks
	waitUntil  time.Time // Zero for no limit.
	leases     []*lease
	holding    []string // The latest tokens of the enclosing holds and of this one.
	downgraded atomic.Bool

	// The caller's context can also cancel work, which must not stop the renewals.
	alive, work       context.Context
	endAlive, endWork context.CancelCauseFunc

	mu    sync.Mutex
	begun bool
}

func newOwner(parent context.Context, locks *Locks, settings settings) *owner {
	o := &owner{settings: settings, locks: locks}
	o.holding, _ = parent.Value(holdingKey{}).([]string)
	o.alive, o.endAlive = context.WithCancelCause(context.Background())
	o.work, o.endWork = context.WithCancelCause(parent)
	return o
}

// begin counts the hold as the program's, or says why the work must not start.
func (o *owner) begin() error {
	o.mu.Lock()
	if o.begun = o.alive.Err() == nil; o.begun {
		o.locks.holds.Add(1)
	}
	o.mu.Unlock()
	// After the count, so that Close never waits for a hold that the program has.
	if o.locks.closing.Err() != nil {
		return wrap(o.leases[0].key, ErrClosed)
	}
	return o.check()
}

// check reads the clock, since a process that was paused has not run its timers.
func (o *owner) check() error {
	for _, lease := range o.leases {
		if lease.left() <= 0 {
			lease.lose(errExpired)
		}
	}
	return context.Cause(o.alive)
}

// end stops the renewals and tells the work. It reports whether this was the first cause to do so.
func (o *owner) end(cause error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.alive.Err() != nil {
		return false
	}
	o.endAlive(cause)
	if o.begun {
		o.locks.holds.Add(-1)
	}
	o.endWork(cause)
	return true
}
