package redislock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// A lease is an owner's hold on one key.
type lease struct {
	owner      *owner
	key, token string
	fence      int64
	expiry     atomic.Pointer[time.Time]
	renewer    *time.Timer // It starts renew.
}

func (l *lease) left() time.Duration { return time.Until(*l.expiry.Load()) }

// due returns the time until a third of the lease has passed.
func (l *lease) due() time.Duration { return l.left() - l.owner.lease/3*2 }

func (l *lease) lose(cause error) {
	if l.owner.end(wrap(l.key, because(ErrLost, cause))) {
		l.owner.warn("a lock was lost", l.key, cause)
	}
}

// leaseCall makes an ACQUIRE or a RENEW.
func (l *lease) leaseCall(name string, options ...any) *call {
	c := l.owner.locks.newCall(name, l.key, l.token, millis(l.owner.lease))
	c.args, c.isLeased = append(c.args, options...), true
	if l.owner.replicas != 0 {
		c.args = append(c.args, "REPLICAS", l.owner.replicas)
	}
	return c
}

func (l *lease) renewCall() *call { return l.leaseCall("LOCK.RENEW", "FENCE", l.fence) }

// renew runs until the hold ends. A broken connection may be a restart that lost the hold, so it asks at once then.
func (l *lease) renew(broken <-chan struct{}) {
	o := l.owner
	defer o.locks.drop()
	o.locks.adapter.leases.Add(1)
	defer o.locks.adapter.leases.Add(-1)
	for pause := time.Duration(0); ; pause = o.lease / 10 {
		select {
		case <-o.alive.Done():
			return
		// The pause spaces out renewals that gain nothing, as they do near the maximum hold.
		case <-time.After(min(max(l.due(), pause), l.left())):
		case <-broken:
		}
		ctx, cancel := context.WithDeadlineCause(o.alive, *l.expiry.Load(), errExpired)
		renewal, err := l.renewCall().finish(ctx)
		cancel()
		broken = renewal.broken
		switch {
		case isLoss(err) || errors.Is(err, errExpired):
			l.lose(err)
		case l.left() <= 0:
			l.lose(because(errExpired, err))
		case err == nil && renewal.expiry.After(*l.expiry.Load()):
			l.expiry.Store(&renewal.expiry)
		}
	}
}

// cancel gives up whatever the token has on the lock: a place, or a hold that no work has run under.
// It outlasts an outage, since a frozen server runs what it was sent when it thaws.
func (l *lease) cancel() {
	o := l.owner
	o.cancels = append(o.cancels, o.locks.newCall("LOCK.CANCEL", l.key, l.token).runInBackground(max(o.lease, time.Minute)))
}

func (l *lease) releaseCall() *call {
	c := l.owner.locks.newCall("LOCK.RELEASE", l.key, l.token, "DEPTH", 0, "FENCE", l.fence)
	if l.owner.minHold > 0 {
		c.args = append(c.args, "MINHOLD", millis(l.owner.minHold))
	}
	return c
}

func (l *lease) finishRelease(ctx context.Context, c *call, wasValid bool) error {
	_, err := c.finish(ctx)
	isGone, isUnanswered := isLoss(err), errors.Is(err, ErrUnavailable)
	if isUnanswered && l.left() > 0 {
		c.runInBackground(l.left())
	}
	switch {
	case err == nil || !wasValid:
		return nil
	case isUnanswered:
		l.owner.warn("a release got no answer, and is being resent", l.key, err)
	case !isGone:
		return wrap(l.key, err)
	case !c.resent: // Otherwise the first copy may have freed it.
		l.owner.warn("a lock was lost", l.key, err)
		return wrap(l.key, because(ErrLost, err))
	}
	if l.owner.minHold > 0 {
		return wrap(l.key, fmt.Errorf("the lock may open before its MinHold: %w", err))
	}
	return nil
}
