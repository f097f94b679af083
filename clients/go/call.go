package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A late grant is asked for again, but a lease can be too short ever to arrive in time.
const maxLateGrants = 4

// A call is one command, which is sent until it is answered.
type call struct {
	locks   *Locks
	key     string
	args    []any
	once    bool            // It must not run twice.
	closing <-chan struct{} // Set if Close ends it.

	// Only ACQUIRE and RENEW have these. They go through the mailbox.
	isLeased  bool
	lease     time.Duration // That of an ACQUIRE. RENEW replies with its own.
	waits     bool
	givesWay  bool      // While the wait lasts, a failure counts as busy, so that later keys do not stay held.
	waitUntil time.Time // Zero for no limit.
	holding   []string
	id        string
	answers   <-chan answer

	request  *request // The try that is under way.
	redirect *node    // Where ASK has sent the next try.
	failure  error    // Why the last try failed.
	resent   bool     // An earlier copy may have run.
}

type answer struct {
	value  any
	err    error
	expiry time.Time       // The end of the lease that an integer reports.
	broken <-chan struct{} // Closed when the connection that carried the call breaks.
}

// expiry leaves a margin for clock drift.
func expiry(sent time.Time, lease time.Duration) time.Time {
	return sent.Add(lease - lease/100 - 2*time.Millisecond)
}

func (l *Locks) newCall(name, key string, args ...any) *call {
	return &call{locks: l, key: key, args: append(append(make([]any, 0, 11), name, key), args...)}
}

// start sends a try of each call, in one round trip to each node.
func (l *Locks) start(ctx context.Context, calls ...*call) {
	requests := make([]*request, len(calls))
	for i, c := range calls {
		c.request = &request{ctx: ctx, key: c.key, cmd: redis.NewCmd(ctx, c.command()...)}
		c.request.node, c.request.asking = c.redirect, c.redirect != nil
		requests[i] = c.request
	}
	l.adapter.send(requests)
}

func (c *call) command() []any {
	if !c.isLeased {
		return c.args
	}
	if c.id == "" {
		c.id, c.answers = c.locks.mailbox.expect()
	}
	args := append(c.args, "MAILBOX", c.locks.mailbox.name, c.id)
	if left := max(time.Until(c.waitUntil), 0); c.waits && (left > 0 || c.waitUntil.IsZero()) {
		args = append(args, "BLOCK", millis(left))
		for _, token := range c.holding {
			args = append(args, "HOLDING", token)
		}
	}
	return args
}

func (c *call) forgetID() {
	if c.id != "" {
		c.locks.mailbox.forget(c.id)
		c.id = ""
	}
}

// run makes the call within one timeout.
func (c *call) run(ctx context.Context) (answer, error) {
	c.locks.retain()
	defer c.locks.drop()
	ctx, cancel := context.WithTimeoutCause(ctx, c.locks.settings.timeout, ErrUnavailable)
	defer cancel()
	return c.finish(ctx)
}

// runInBackground tries for so long, or until one timeout after Close.
func (c *call) runInBackground(limit time.Duration) (ended <-chan struct{}) {
	c.locks.retain()
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	go func() {
		defer c.locks.drop()
		defer cancel()
		defer context.AfterFunc(c.locks.closing, func() { time.AfterFunc(c.locks.settings.timeout, cancel) })()
		_, _ = c.finish(ctx) // If it fails, the lease ends the hold.
	}()
	return ctx.Done()
}

// finish tries until there is an answer, an error that no try can cure, or the end of ctx.
func (c *call) finish(ctx context.Context) (answer, error) {
	defer c.forgetID()
	lateGrants := 0
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if c.request == nil {
			c.locks.start(ctx, c)
		}
		request := c.request
		c.request = nil
		reply, ok := c.await(ctx, request)
		switch _, isInteger := reply.value.(int64); {
		case !ok:
			c.resent = true
			return answer{}, because(cmp.Or(context.Cause(ctx), ErrClosed), c.failure)
		case reply.err != nil:
		case !c.isLeased || isInteger && time.Now().Before(reply.expiry):
			return reply, nil
		case isInteger:
			reply.err = errors.New("a lease ran out before its reply arrived")
			if lateGrants++; c.lease > 0 && lateGrants == maxLateGrants {
				return answer{}, because(ErrLost, reply.err)
			}
		case reply.value == nil:
			return answer{}, ErrBusy
		default:
			return answer{}, fmt.Errorf("unexpected reply %q", fmt.Sprint(reply.value))
		}

		mayHaveRun := code(reply.err) == ""
		if !isCurable(reply.err) || code(reply.err) == "MOVED" && c.locks.adapter.cluster == nil {
			return answer{}, explain(reply.err)
		} else if c.once && mayHaveRun {
			return answer{}, fmt.Errorf("the command may or may not have run: %w", reply.err)
		}
		c.failure, c.resent = reply.err, c.resent || mayHaveRun || c.isLeased
		c.redirect = c.locks.adapter.react(request.node, reply.err)
		if c.givesWay && (c.waitUntil.IsZero() || time.Now().Before(c.waitUntil)) {
			return answer{}, ErrBusy
		}
		select {
		case <-time.After(pause):
		case <-c.closing:
			return answer{}, ErrClosed
		case <-ctx.Done():
			return answer{}, because(context.Cause(ctx), c.failure)
		}
	}
}

// await returns the outcome of one try, or false if ctx or Close ends the call first.
func (c *call) await(ctx context.Context, request *request) (reply answer, ok bool) {
	select {
	case <-request.done:
	case <-c.closing:
		return reply, false
	case <-ctx.Done():
		return reply, false
	}
	if reply.value, reply.err = request.cmd.Result(); reply.err == redis.Nil {
		reply.err = nil
	}
	if n, isInteger := reply.value.(int64); isInteger && c.isLeased {
		reply.expiry = expiry(request.sent, cmp.Or(c.lease, time.Duration(n)*time.Millisecond))
	}
	status, _ := reply.value.(string)
	if name, isLater := strings.CutPrefix(status, "LATER "); isLater && c.isLeased {
		c.failure = nil
		box := c.locks.mailbox.join(name, request)
		defer box.waiting.Add(-1)
		select {
		case reply = <-c.answers:
			c.forgetID() // Under this id, another try would only find the same answer.
		case <-box.failed:
			reply = answer{err: box.err}
		case <-c.closing:
			return reply, false
		case <-ctx.Done():
			return reply, false
		}
	}
	reply.broken = request.broken
	return reply, reply.err == nil || ctx.Err() == nil
}
