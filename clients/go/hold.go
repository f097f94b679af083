package redislock

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Hold is a lock, or several, that the program has. It is renewed until it is released or lost, or until the
// garbage collector finds that nothing can release it. Its methods are safe for concurrent use.
type Hold struct {
	owner      *owner
	ctx        context.Context
	cleanup    runtime.Cleanup
	release    sync.Once
	releaseErr error
}

// Fence returns a number that is higher for each new hold on the key. Of several keys, it is the first's in byte order.
func (h *Hold) Fence() int64 { return h.owner.leases[0].fence }

// FenceOf returns the fence of one of the keys, or 0 for any other key.
func (h *Hold) FenceOf(key string) int64 {
	o := h.owner
	at, isHeld := slices.BinarySearchFunc(o.leases, o.prefix+key, func(l *lease, key string) int { return cmp.Compare(l.key, key) })
	if !isHeld {
		return 0
	}
	return o.leases[at].fence
}

// Context is cancelled when the hold ends, with [ErrLost] or [ErrReleased] as its cause. Take further locks under it,
// so that the server can detect a deadlock.
func (h *Hold) Context() context.Context { return h.ctx }

// Err returns nil while the hold can be counted on, and then [ErrLost] or [ErrReleased]. It does not ask the server.
func (h *Hold) Err() error { return h.owner.check() }

// Remaining returns how long the hold would last with no further renewal.
func (h *Hold) Remaining() time.Duration {
	if h.Err() != nil {
		return 0
	}
	left := h.owner.lease
	for _, lease := range h.owner.leases {
		left = min(left, lease.left())
	}
	return max(left, 0)
}

// Call runs a command, such as "SET", only if the server still has this hold, which must be exclusive and on one key.
// It is never resent, so after a broken connection or a timeout it may or may not have run.
func (h *Hold) Call(ctx context.Context, command, target string, args ...string) *redis.Cmd {
	o, lease := h.owner, h.owner.leases[0]
	if len(o.leases) > 1 || len(o.mode) > 0 || o.downgraded.Load() {
		return redis.NewCmdResult(nil, wrap(lease.key, errors.New("a guarded call needs an exclusive hold on one key")))
	}
	c := o.locks.newCall("LOCK.CALL", lease.key, lease.token, lease.fence, command, target)
	for _, arg := range args {
		c.args = append(c.args, arg)
	}
	c.once = true
	value, err := h.run(ctx, lease, c)
	if err == nil && value == nil {
		err = redis.Nil
	}
	return redis.NewCmdResult(value, err)
}

// Downgrade makes an exclusive hold shared, without letting a writer in. After an error it may be either.
func (h *Hold) Downgrade(ctx context.Context) error {
	h.owner.downgraded.Store(true)
	for _, lease := range h.owner.leases {
		c := h.owner.locks.newCall("LOCK.DOWNGRADE", lease.key, lease.token, "FENCE", lease.fence)
		if _, err := h.run(ctx, lease, c); err != nil {
			return err
		}
	}
	return nil
}

func (h *Hold) run(ctx context.Context, lease *lease, c *call) (any, error) {
	if err := h.Err(); err != nil {
		return nil, err
	}
	reply, err := c.run(ctx)
	if code(err) == "NOTHELD" || isLoss(err) && !c.once { // A guarded command can have a WRONGTYPE of its own.
		lease.lose(err)
		return nil, h.Err()
	} else if err != nil {
		return nil, wrap(lease.key, err)
	}
	return reply.value, nil
}

// Release frees the lock, and returns [ErrLost] if it was lost before. It does so even if the context has ended, and takes at
// most two timeouts. If the server has not answered by then, the release goes on in the background, and that is an
// error only with [MinHold]. Later calls return what the first did.
func (h *Hold) Release(context.Context) error {
	h.release.Do(func() { h.releaseErr = h.releaseAll() })
	return h.releaseErr
}

func (h *Hold) releaseAll() (err error) {
	o := h.owner
	h.cleanup.Stop()
	o.locks.retain()
	defer o.locks.drop()
	wasValid := o.check() == nil && o.end(ErrReleased)

	ctx, cancel := context.WithTimeoutCause(context.Background(), 2*o.timeout, ErrUnavailable)
	defer cancel()
	calls := make([]*call, len(o.leases))
	for i, lease := range o.leases {
		if lease.renewer.Stop() {
			o.locks.drop()
		}
		calls[i] = lease.releaseCall()
	}
	o.locks.start(ctx, calls...)
	for i, lease := range o.leases {
		err = errors.Join(err, lease.finishRelease(ctx, calls[i], wasValid))
	}
	if !wasValid {
		return h.Err()
	}
	return err
}
