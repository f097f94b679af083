// Package redislock takes fair, fenced locks on a Redis server that has the lock module.
// It renews each lock until it is released, and cancels the work's context if the lock is lost.
package redislock

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
)

// Locks takes locks. A program needs only one, which all its goroutines can share.
type Locks struct {
	settings settings
	adapter  *adapter
	mailbox  *mailbox

	closing   context.Context
	endWaits  context.CancelCauseFunc
	closeOnce sync.Once
	users     atomic.Int64 // Whatever needs the connections, which close when this falls to 0.
}

// New returns a Locks that opens connections of its own, with the client's address, credentials and topology.
// The options are the defaults of every call. A bad argument is reported by each call.
func New(client redis.UniversalClient, options ...ClientOption) *Locks {
	s := settings{lease: 30 * time.Second, timeout: 2 * time.Second}
	for _, option := range options {
		option.apply(&s)
	}
	adapter, err := newAdapter(client, s.timeout)
	s.err = errors.Join(s.err, err)
	l := &Locks{settings: s, adapter: adapter}
	l.mailbox = &mailbox{name: uuid.NewString(), calls: map[string]chan answer{}, boxes: map[string]*box{}}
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
		hold.cleanup = runtime.AddCleanup(hold, func(first *lease) { first.lose(errAbandoned) }, hold.owner.leases[0])
	}
	return hold, err
}

// IsLocked reports whether anyone holds the lock, in any mode.
func (l *Locks) IsLocked(ctx context.Context, key string) (bool, error) {
	if err := errors.Join(l.settings.err, context.Cause(l.closing)); err != nil {
		return false, wrap(key, err)
	}
	reply, err := l.newCall("LOCK.INFO", l.settings.prefix+key, "COUNT", 0).run(ctx)
	if err != nil {
		return false, wrap(key, err)
	}
	if info, isMap := reply.value.(map[any]any); isMap {
		return info["holder_count"] != int64(0), nil
	}
	info, _ := reply.value.([]any) // RESP2 has no maps.
	at := slices.Index(info, "holder_count") + 1
	return at == 0 || info[at] != int64(0), nil
}

// Close ends all waits and refuses new calls, with [ErrClosed]. It returns when its goroutines and connections have
// ended, or after two timeouts if locks are still held. Those are renewed as before, and everything ends with the last
// of them. It leaves the Redis client open, and always returns nil.
func (l *Locks) Close() error {
	l.closeOnce.Do(func() {
		l.endWaits(ErrClosed)
		l.drop()
		l.adapter.waitUntilClosed(2 * l.settings.timeout)
	})
	return nil
}

func (l *Locks) retain() { l.users.Add(1) }

func (l *Locks) drop() {
	if l.users.Add(-1) == 0 {
		l.adapter.close()
	}
}
