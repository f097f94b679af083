package main

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"redislock"
)

// An owner is a goroutine, whose stack of holds is that of its nested calls of Do.
type owner struct {
	driver   *driver
	locks    *redislock.Locks
	requests chan *request
}

func (d *driver) owner(ctx context.Context, locks *redislock.Locks, name string) *owner {
	o, exists := d.owners.LoadOrStore(name, &owner{d, locks, make(chan *request, 64)})
	if !exists {
		go o.(*owner).serve(ctx, nil)
	}
	return o.(*owner)
}

func (r *request) options() (options []redislock.Option) {
	if r.WaitMs != nil {
		options = append(options, redislock.Wait(ms(r.WaitMs)))
	}
	if r.FixedMs != nil {
		options = append(options, redislock.Lease(ms(r.FixedMs)), redislock.MaxHold(ms(r.FixedMs)))
	}
	if r.MinHoldMs != nil {
		options = append(options, redislock.MinHold(ms(r.MinHoldMs)))
	}
	if r.MaxHoldMs != nil {
		options = append(options, redislock.MaxHold(ms(r.MaxHoldMs)))
	}
	switch {
	case r.Shared:
		options = append(options, redislock.Shared())
	case r.Limit > 0:
		options = append(options, redislock.Limit(r.Limit))
	case r.Permits != nil:
		options = append(options, redislock.Permits(r.Permits[0], r.Permits[1]))
	}
	return options
}

// serve runs requests under the top holds, and returns the one that releases them, or nil when the owner ends.
func (o *owner) serve(ctx context.Context, top []*redislock.Hold) *request {
	for r := range o.requests {
		switch r.Op {
		case "acquire":
			o.acquire(ctx, r)
		case "hoard":
			o.hoard(ctx, r)
		case "abandon":
			_, err := o.locks.Acquire(ctx, r.Key)
			r.reply(nil, err)
		case "check":
			isValid := !slices.ContainsFunc(top, func(hold *redislock.Hold) bool { return hold.Err() != nil })
			r.reply(fields{"valid": isValid, "remaining_ms": top[0].Remaining().Milliseconds()}, nil)
		case "call":
			value, err := top[0].Call(ctx, r.Command[0], r.Command[1], r.Command[2:]...).Result()
			if err == redis.Nil {
				err = nil
			}
			r.reply(fields{"value": value}, err)
		case "downgrade":
			r.reply(nil, top[0].Downgrade(ctx))
		case "spawn":
			o.driver.owner(ctx, o.locks, r.Child)
			r.reply(nil, nil)
		case "release":
			return r
		default:
			r.reply(nil, errors.New("unknown request: "+r.Op))
		}
	}
	return nil
}

func (o *owner) acquire(ctx context.Context, r *request) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopCancelling := context.AfterFunc(r.cancelled, cancel)

	last := r
	work := func(ctx context.Context, hold *redislock.Hold) error {
		stopCancelling()
		r.reply(fields{"fence": hold.Fence()}, nil)
		context.AfterFunc(ctx, func() {
			if errors.Is(context.Cause(ctx), redislock.ErrLost) {
				write(fields{"lost": r.ID})
			}
		})
		// The suite goes on with an owner that has lost its lock.
		if last = o.serve(context.WithoutCancel(ctx), []*redislock.Hold{hold}); last != nil && last.Fail {
			return errWork
		}
		return nil
	}
	var err error
	if r.Keys != nil {
		err = o.locks.DoAll(ctx, r.Keys, work, r.options()...)
	} else {
		err = o.locks.Do(ctx, r.Key, work, r.options()...)
	}
	if last != nil {
		last.reply(nil, err)
	}
}

func (o *owner) hoard(ctx context.Context, r *request) {
	var holds []*redislock.Hold
	for _, key := range r.Keys {
		hold, err := o.locks.Acquire(ctx, key)
		if err != nil {
			r.reply(nil, err)
			return
		}
		holds = append(holds, hold)
	}
	r.reply(nil, nil)
	release := o.serve(ctx, holds)
	var err error
	for _, hold := range holds {
		err = errors.Join(err, hold.Release(ctx))
	}
	if release != nil {
		release.reply(nil, err)
	}
}
