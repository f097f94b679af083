// The benchmark of `make bench-go`: this library beside redsync and bsm/redislock, on one server.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"redislock"
	"redislock/internal/testserver"
)

var (
	client  *redis.Client
	ctx     = context.Background()
	quick   = flag.Bool("quick", false, "only show that the benchmark runs")
	rounds  = flag.Int("rounds", 3, "the number of runs of each row, of which the median is shown")
	span    = flag.Duration("span", 2*time.Second, "the length of a run")
	only    = flag.Int("workload", 0, "run only the workload with this number")
	profile = flag.String("profile", "", "write a CPU profile to this file")
)

// A contender runs the work under the key's lock, however long it has to wait.
type contender struct {
	name string
	do   func(key string, work func()) error
}

func ours(locks *redislock.Locks) contender {
	return contender{"this library", func(key string, work func()) error {
		return locks.Do(ctx, key, func(context.Context, *redislock.Hold) error {
			work()
			return nil
		})
	}}
}

func withRedsync(name string, options ...redsync.Option) contender {
	locks := redsync.New(goredis.NewPool(client))
	options = append(options, redsync.WithTries(math.MaxInt))
	return contender{"redsync, " + name, func(key string, work func()) error {
		mutex := locks.NewMutex(key, options...)
		if err := mutex.Lock(); err != nil {
			return err
		}
		work()
		_, err := mutex.Unlock()
		return err
	}}
}

func withBsm(name string, retry bsm.RetryStrategy) contender {
	locks := bsm.New(client)
	return contender{"bsm/redislock, " + name, func(key string, work func()) error {
		lock, err := locks.Obtain(ctx, key, 30*time.Second, &bsm.Options{RetryStrategy: retry})
		if err != nil {
			return err
		}
		work()
		return lock.Release(ctx)
	}}
}

type workload struct {
	goroutines, locks int
	work              time.Duration
}

type result struct {
	rate        float64
	longestWait time.Duration
	gap         time.Duration // Between two holds of a lock. Unlike the rate, it is free of how late a Sleep ends.
	cpu         time.Duration // Of this process and the server, for each grant.
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	total, info := time.Duration(usage.Utime.Nano()+usage.Stime.Nano()), client.InfoMap(ctx, "cpu")
	for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
		used, err := time.ParseDuration(info.Item("CPU", field) + "s")
		if err != nil {
			panic(errors.Join(info.Err(), err))
		}
		total += used
	}
	return total
}

// measure counts the grants within the span. The waits that are under way at its end are finished, and count too.
func measure(c contender, w workload) (result, error) {
	var grants, held atomic.Int64
	var group sync.WaitGroup
	inside := make([]atomic.Int32, w.locks)
	waits, errs := make([]time.Duration, w.goroutines), make([]error, w.goroutines)
	end, cpuBefore := time.Now().Add(*span), cpuTime()
	for i := range w.goroutines {
		group.Go(func() {
			lock := i % w.locks
			key := fmt.Sprint("bench:", lock)
			for asked := time.Now(); asked.Before(end) && errs[i] == nil; asked = time.Now() {
				err := c.do(key, func() {
					granted := time.Now()
					waits[i] = max(waits[i], granted.Sub(asked))
					if inside[lock].Add(1) > 1 {
						errs[i] = errors.New("two holders")
					}
					if granted.Before(end) {
						grants.Add(1)
						time.Sleep(w.work)
						held.Add(int64(time.Since(granted)))
					}
					inside[lock].Add(-1)
				})
				errs[i] = cmp.Or(errs[i], err)
			}
		})
	}
	group.Wait()
	count := time.Duration(max(grants.Load(), 1))
	cpu, gap := (cpuTime()-cpuBefore)/count, (*span*time.Duration(w.locks)-time.Duration(held.Load()))/count
	return result{float64(grants.Load()) / span.Seconds(), slices.Max(waits), gap, cpu}, cmp.Or(errs...)
}

// compare runs the contenders in turn, so that a change in the machine's load reaches them all.
func compare(w workload, contenders []contender) error {
	results := make([][]result, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			r, err := measure(c, w)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			results[i] = append(results[i], r)
		}
	}
	fmt.Printf("\nGoroutines: %d. Locks: %d. Work: %v.\n", w.goroutines, w.locks, w.work)
	fmt.Printf("%-28s %9s %12s %17s %12s %9s %15s\n", "", "grants/s", "ours/theirs", "longest wait, ms", "ours/theirs", "gap, µs", "CPU/grant, µs")
	first := median(results[0])
	for i, c := range contenders {
		r := median(results[i])
		fmt.Printf("%-28s %9.0f %12.2f %17.1f %12.2f %9d %15d\n", c.name, r.rate, first.rate/r.rate,
			r.longestWait.Seconds()*1000, first.longestWait.Seconds()/r.longestWait.Seconds(), r.gap.Microseconds(), r.cpu.Microseconds())
	}
	return nil
}

// median takes that of each figure by itself.
func median(results []result) result {
	middle := func(compare func(a, b result) int) result {
		return slices.SortedFunc(slices.Values(results), compare)[len(results)/2]
	}
	return result{
		middle(func(a, b result) int { return cmp.Compare(a.rate, b.rate) }).rate,
		middle(func(a, b result) int { return cmp.Compare(a.longestWait, b.longestWait) }).longestWait,
		middle(func(a, b result) int { return cmp.Compare(a.gap, b.gap) }).gap,
		middle(func(a, b result) int { return cmp.Compare(a.cpu, b.cpu) }).cpu,
	}
}

func run() error {
	server, err := testserver.Start("")
	if err != nil {
		return err
	}
	defer server.Stop()
	client = redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	locks := redislock.New(client)
	defer locks.Close()

	// By default bsm/redislock does not wait at all, so it gets the delay of its own example.
	shipped := []contender{ours(locks), withRedsync("as shipped"), withBsm("retry 100ms", bsm.LinearBackoff(100*time.Millisecond))}
	tuned := slices.Clone(shipped)
	for _, delay := range []time.Duration{time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond} {
		name := fmt.Sprint("retry ", delay)
		tuned = append(tuned, withRedsync(name, redsync.WithRetryDelay(delay)), withBsm(name, bsm.LinearBackoff(delay)))
	}
	if *quick {
		*rounds, *span, tuned = 1, 100*time.Millisecond, []contender{tuned[0], tuned[5], tuned[6]}
	}
	for i, w := range []workload{{200, 4, 2 * time.Millisecond}, {200, 200, 0}, {1, 1, 0}} {
		contenders := shipped
		if w.locks < w.goroutines {
			contenders = tuned
		}
		if *only == 0 || *only == i+1 {
			if err := compare(w, contenders); err != nil {
				return err
			}
		}
	}
	return nil
}

func main() {
	flag.Parse()
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			log.Fatal(err)
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			log.Fatal(err)
		}
		defer pprof.StopCPUProfile()
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
