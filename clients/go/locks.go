// Package redislock takes fair, fenced locks on a Redis server that has the lock module.
// It renews each lock until it is released, and cancels the work's context if the lock is lost.
package redislock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Locks takes locks. A program needs only one, which all its goroutines can share.
type Locks struct {
	settings settings
	err      error // What is wrong with the arguments of New.
	adapter  *adapter
	mailbox  *mailbox

	closing   context.Context
	endWaits  context.CancelCauseFunc
	closeOnce sync.Once
	holds     atomic.Int64 // Those that the program can still count on.
	users     atomic.Int64 // Whatever needs the connections, which close when this falls to 0.
}

// New returns a Locks that opens connections of its own, with the client's address, credentials and topology.
// The options are the defaults of every call. A bad argument is reported by each call.
func New(client redis.UniversalClient, options ...ClientOption) *Locks {
	l := &Locks{settings: settings{lease: 30 * time.Second, timeout: 2 * time.Second}}
	for _, option := range options {
		option.apply(&l.settings)
	}
	l.adapter, l.err = newAdapter(client, l.settings.timeout, func() bool { return l.holds.Load() > 0 })
	l.err = errors.Join(l.err, l.settings.err)
	l.mailbox = newMailbox()
	l.closing, l.endWaits = context.WithCancelCause(context.Background())
	l.retain()
	return l
}

// Do waits for the lock, runs work, and releases the lock, even after a panic. The context of work is a child of ctx,
// and is also cancelled when the lock is lost, with [ErrLost] as its cause. The error has that of work and that of
// [Hold.Release]. Each call is an owner of its own, so a nested call for the same key gets [ErrDeadlock].
func (l *Locks) Do(ctx context.Context, key string, work func(context.Context, *Hold) error, options ...Option) error {
	return l.DoAll(ctx, []string{key}, work, options...)
}

// DoAll is [Locks.Do] for several locks, which are taken as by [Locks.AcquireAll].
func (l *Locks) DoAll(ctx context.Context, keys []string, work func(context.Context, *Hold) error, options ...Option) (err error) {
	hold, err := l.acquire(ctx, ctx, keys, options)
	if err != nil {
		return err
	}
	defer func() {
		if failure := hold.Release(ctx); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	return work(hold.Context(), hold)
}

// Acquire waits for the lock until ctx ends. The hold outlives ctx, and the caller must release it.
func (l *Locks) Acquire(ctx context.Context, key string, options ...Option) (*Hold, error) {
	return l.AcquireAll(ctx, []string{key}, options...)
}

// TryAcquire takes the lock if it is free, and otherwise returns [ErrBusy].
func (l *Locks) TryAcquire(ctx context.Context, key string, options ...Option) (*Hold, error) {
	return l.Acquire(ctx, key, append(slices.Clip(options), Wait(0))...)
}

// AcquireAll takes all of the locks or none. It waits for them in byte order, so two such calls cannot deadlock.
func (l *Locks) AcquireAll(ctx context.Context, keys []string, options ...Option) (*Hold, error) {
	hold, err := l.acquire(ctx, context.WithoutCancel(ctx), keys, options)
	if err == nil {
		hold.watchForAbandonment()
	}
	return hold, err
}

// IsLocked reports whether anyone holds the lock, in any mode.
func (l *Locks) IsLocked(ctx context.Context, key string) (bool, error) {
	if err := errors.Join(l.err, context.Cause(l.closing)); err != nil {
		return false, wrap(key, err)
	}
	reply, err := l.newCall("LOCK.INFO", l.settings.prefix+key, "COUNT", 0).run(ctx)
	if err != nil {
		return false, wrap(key, err)
	}
	var count any
	switch info := reply.value.(type) {
	case map[any]any:
		count = info["holder_count"]
	case []any:
		if at := slices.Index(info, any("holder_count")); at >= 0 && at+1 < len(info) {
			count = info[at+1]
		}
	}
	if count, ok := count.(int64); ok {
		return count > 0, nil
	}
	return false, wrap(key, fmt.Errorf("unexpected reply %v", reply.value))
}

// Close ends all waits and refuses new calls, with [ErrClosed]. If nothing is held, it returns when its goroutines
// and connections have ended. Otherwise it returns at once, the holds are still renewed, and all ends with the last
// of them. It leaves the Redis client open, and always returns nil.
func (l *Locks) Close() error {
	l.closeOnce.Do(func() {
		l.endWaits(ErrClosed)
		l.drop()
	})
	if l.holds.Load() == 0 {
		l.adapter.waitUntilClosed()
	}
	return nil
}

func (l *Locks) retain() { l.users.Add(1) }

func (l *Locks) drop() {
	if l.users.Add(-1) == 0 {
		l.adapter.close()
	}
}
