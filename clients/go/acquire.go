package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// A maximum hold can be too short ever to get all the keys.
const maxStarts = 4

// An owner is the state of one acquisition. Renewals refer to it and not to its Hold, which can therefore be collected.
type owner struct {
	settings
	locks      *Locks
	waitUntil  time.Time // Zero for no limit.
	leases     []*lease
	holding    []string // The latest tokens of the enclosing holds and of this one.
	downgraded atomic.Bool
	cancels    []<-chan struct{} // Each is closed when a CANCEL has ended.

	// The caller's context can also cancel work, which must not stop the renewals.
	alive, work       context.Context
	endAlive, endWork context.CancelCauseFunc
}

// holdingKey finds, in a context, the tokens of the holds that enclose it.
type holdingKey struct{}

// The server refuses a call that names more holds.
const mostHolding = 64

// The host's name only helps people to read a token, so it may be missing.
var host, _ = os.Hostname()
var process = fmt.Sprintf("%s:%d:", host, os.Getpid())

// acquire waits until ctx ends. The hold's context is a child of parent.
func (l *Locks) acquire(ctx, parent context.Context, keys []string, options []Option) (*Hold, error) {
	if len(keys) == 0 {
		return nil, errors.New("redislock: no key was given")
	}
	if len(keys) > 1 {
		keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	}
	l.retain()
	defer l.drop()
	s, waitUntil := l.settings, time.Time{}
	s.adjust(options)
	if err := cmp.Or(s.err, context.Cause(l.closing), context.Cause(ctx)); err != nil {
		return nil, wrap(keys[0], err)
	}
	if s.hasWait {
		waitUntil = time.Now().Add(s.wait)
		// The server ends the wait. This is in case it does not.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, waitUntil.Add(s.timeout), ErrUnavailable)
		defer cancel()
	}
	for starts := 1; ; starts++ {
		o := &owner{settings: s, locks: l, waitUntil: waitUntil}
		o.holding, _ = ctx.Value(holdingKey{}).([]string)
		o.alive, o.endAlive = context.WithCancelCause(context.Background())
		o.work, o.endWork = context.WithCancelCause(parent)
		// While it waits for one key, it can lose an earlier one. No work has run, so it can start again.
		failure, loss := o.takeAll(ctx, keys), o.check()
		err := cmp.Or(failure, loss)
		if err == nil {
			return &Hold{owner: o, ctx: context.WithValue(o.work, holdingKey{}, o.holding)}, nil
		}
		o.giveBack(ctx, err)
		if failure != nil || s.maxHold > 0 && starts == maxStarts {
			return nil, err
		}
	}
}

// giveBack waits for the server if that is answering, since the caller may ask again at once, or exit.
func (o *owner) giveBack(ctx context.Context, cause error) {
	o.end(cause)
	for _, lease := range o.leases {
		lease.cancel()
	}
	if errors.Is(cause, ErrBusy) || errors.Is(cause, ErrDeadlock) || errors.Is(cause, ErrLost) {
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		defer cancel()
		for _, ended := range o.cancels {
			select {
			case <-ended:
			case <-ctx.Done():
			}
		}
	}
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
	o.endAlive(cause)
	o.endWork(context.Cause(o.alive))
	return context.Cause(o.alive) == cause
}

func (o *owner) takeAll(ctx context.Context, keys []string) error {
	// The server would refuse a long minimum only at the release, after the work. So release what nobody holds.
	if o.minHold > o.lease {
		lease := o.newLease(keys[0])
		c := o.locks.newCall("LOCK.RELEASE", lease.key, lease.token, "MINHOLD", millis(o.minHold))
		c.closing = o.locks.closing.Done()
		if _, err := c.finish(ctx); err != nil && code(err) != "NOTHELD" {
			return wrap(lease.key, fmt.Errorf("checking MinHold: %w", err))
		}
	}
	if len(keys) > 1 {
		err := o.tryAll(ctx, keys)
		if !errors.Is(err, ErrBusy) || o.hasWait && o.wait == 0 {
			return err
		}
	}
	for _, key := range keys[len(o.leases):] {
		lease := o.newLease(key)
		if err := o.take(ctx, lease, o.acquireCall(lease, true)); err != nil {
			return err
		}
	}
	return nil
}

// tryAll tries the keys in one round trip. It keeps those before the first that fails, and gives back the rest.
func (o *owner) tryAll(ctx context.Context, keys []string) (err error) {
	leases, calls := make([]*lease, len(keys)), make([]*call, len(keys))
	for i, key := range keys {
		leases[i] = o.newLease(key)
		calls[i] = o.acquireCall(leases[i], false)
		calls[i].givesWay = true
	}
	o.locks.start(ctx, calls...)
	for i, lease := range leases {
		if err == nil {
			err = o.take(ctx, lease, calls[i])
		} else {
			calls[i].forgetID()
			lease.cancel()
		}
	}
	return err
}

// Each attempt has a new token, so a late CANCEL cannot end a later hold.
func (o *owner) newLease(key string) *lease {
	return &lease{owner: o, key: o.prefix + key, token: o.label + process + uuid.NewString()}
}

func (o *owner) acquireCall(lease *lease, waits bool) *call {
	c := lease.leaseCall("LOCK.ACQUIRE", "DEPTH", 1)
	c.args = append(c.args, o.mode...)
	if o.maxHold > 0 {
		c.args = append(c.args, "MAXHOLD", millis(o.maxHold))
	}
	c.lease, c.closing = o.lease, o.locks.closing.Done()
	c.waits, c.waitUntil, c.holding = waits, o.waitUntil, o.holding
	return c
}

// take adds the lease to the owner's, or leaves nothing of it on the server.
func (o *owner) take(ctx context.Context, lease *lease, c *call) error {
	grant, err := c.finish(ctx)
	lease.fence, _ = grant.value.(int64)
	// A second copy may have found a hold that the first began, and only RENEW says what is left of its maximum.
	if err == nil && c.resent && o.maxHold > 0 {
		renewal := lease.renewCall()
		renewal.closing = c.closing
		if grant, err = renewal.finish(ctx); code(err) == "NOTHELD" {
			return o.take(ctx, lease, c)
		}
	}
	if err != nil {
		if err != ErrBusy || c.resent {
			lease.cancel()
		}
		return wrap(lease.key, err)
	}
	o.leases = append(o.leases, lease)
	o.holding = append(slices.Clip(o.holding[max(0, len(o.holding)+1-mostHolding):]), lease.token)
	lease.expiry.Store(&grant.expiry)
	o.locks.retain()
	// Most holds are released before this, and so need no goroutine.
	broken := grant.broken
	lease.renewer = time.AfterFunc(min(lease.due(), 100*time.Millisecond), func() { lease.renew(broken) })
	return nil
}
