// The driver through which tests/conformance uses the library. Its README has the protocol.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"redislock"
)

type request struct {
	ID, Request             int
	Op, Owner, Child, Key   string
	Keys, Command           []string
	Topology, Label, Prefix string
	Username, Password      string
	Ports, Permits          []int
	Replicas, Limit         int
	Shared, Fail            bool
	PasswordFile            string `json:"password_file"`
	WrongClient             bool   `json:"wrong_client"`
	LeaseMs                 *int   `json:"lease_ms"`
	TimeoutMs               *int   `json:"timeout_ms"`
	WaitMs                  *int   `json:"wait_ms"`
	FixedMs                 *int   `json:"fixed_ms"`
	MinHoldMs               *int   `json:"min_hold_ms"`
	MaxHoldMs               *int   `json:"max_hold_ms"`

	cancelled context.Context
}

type fields map[string]any

var (
	errWork = errors.New("the work failed")
	output  sync.Mutex
)

func write(line fields) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatal(err)
	}
}

func (r *request) reply(line fields, err error) {
	if err != nil {
		line = fields{"error": kind(err), "message": err.Error()}
	} else if line == nil {
		line = fields{}
	}
	line["id"] = r.ID
	write(line)
}

func kind(err error) string {
	switch {
	case errors.Is(err, errWork):
		return "work"
	case errors.Is(err, redislock.ErrLost):
		return "lost"
	case errors.Is(err, redislock.ErrBusy):
		return "busy"
	case errors.Is(err, redislock.ErrDeadlock):
		return "deadlock"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	return "failed"
}

func ms(n *int) time.Duration { return time.Duration(*n) * time.Millisecond }

type driver struct {
	client  redis.UniversalClient
	locks   *redislock.Locks
	cancels map[int]context.CancelFunc
	owners  sync.Map
}

func main() {
	write(fields{"lacks": fields{
		"reentry":       "each call is an owner of its own",
		"redlock":       "the library has none",
		"throw_on_loss": "a loss cancels a context, and the library calls no listener",
	}})
	d := &driver{cancels: map[int]context.CancelFunc{}}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		r := &request{}
		if err := input.Decode(r); err != nil {
			log.Fatal(err)
		}
		d.handle(r)
	}
	if d.client != nil {
		_ = d.client.Close() // It may be closed already.
	}
}

func (d *driver) handle(r *request) {
	ctx, locks := context.Background(), d.locks
	switch r.Op {
	case "open":
		d.open(r)
		r.reply(nil, nil)
	case "cancel":
		d.cancels[r.Request]()
		r.reply(nil, nil)
	case "census":
		r.reply(fields{"running": census()}, nil)
	case "is_locked":
		locked, err := locks.IsLocked(ctx, r.Key)
		r.reply(fields{"locked": locked}, err)
	case "collect":
		runtime.GC()
		r.reply(nil, nil)
	case "close":
		for _, o := range d.owners.Range {
			close(o.(*owner).requests)
		}
		d.owners.Clear()
		clear(d.cancels)
		r.reply(nil, errors.Join(locks.Close(), d.client.Ping(ctx).Err()))
	case "disconnect":
		r.reply(nil, d.client.Close())
	case "shutdown":
		go func() { r.reply(nil, locks.Close()) }()
	case "burst":
		go func() { r.reply(nil, burst(locks, r)) }()
	default:
		if r.Op == "acquire" {
			r.cancelled, d.cancels[r.ID] = context.WithCancel(ctx)
		}
		d.owner(ctx, locks, r.Owner).requests <- r
	}
}

func (d *driver) open(r *request) {
	options := &redis.UniversalOptions{Username: r.Username, Password: r.Password, IsClusterMode: r.Topology == "cluster"}
	for _, port := range r.Ports {
		options.Addrs = append(options.Addrs, fmt.Sprint("127.0.0.1:", port))
	}
	if r.Topology == "sentinel" {
		options.MasterName = "locks"
	}
	if r.PasswordFile != "" {
		options.CredentialsProviderContext = func(context.Context) (string, string, error) {
			password, err := os.ReadFile(r.PasswordFile)
			return r.Username, string(password), err
		}
	}
	if r.WrongClient {
		d.client = redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": options.Addrs[0]}})
	} else {
		d.client = redis.NewUniversalClient(options)
	}

	settings := []redislock.ClientOption{redislock.Prefix(r.Prefix), redislock.Replicas(r.Replicas)}
	if r.LeaseMs != nil {
		settings = append(settings, redislock.Lease(ms(r.LeaseMs)))
	}
	if r.TimeoutMs != nil {
		settings = append(settings, redislock.Timeout(ms(r.TimeoutMs)))
	}
	if r.Label != "" {
		settings = append(settings, redislock.Label(r.Label))
	}
	d.locks = redislock.New(d.client, settings...)
}

// census counts the goroutines that are running the library's code.
func census() (count int) {
	stacks := make([]byte, 16<<20)
	for stack := range bytes.SplitSeq(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")) {
		if bytes.Contains(stack, []byte("\nredislock.")) && !bytes.Contains(stack, []byte("\nmain.")) {
			count++
		}
	}
	return count
}

func burst(locks *redislock.Locks, r *request) (first error) {
	errs := make(chan error)
	for _, key := range r.Keys {
		go func() {
			errs <- locks.Do(context.Background(), key, func(context.Context, *redislock.Hold) error { return nil }, r.options()...)
		}()
	}
	for range r.Keys {
		if err := <-errs; first == nil {
			first = err
		}
	}
	return first
}
