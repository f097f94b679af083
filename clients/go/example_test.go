package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"redislock"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	locks := redislock.New(rdb)
	defer locks.Close()

	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context, hold *redislock.Hold) error {
		sold, err := hold.Call(ctx, "INCR", "sold:42").Int() // It runs only while the server has this hold.
		fmt.Println("sold", sold)
		return err
	}, redislock.Wait(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	// Output: sold 1
}

func ExampleLocks_TryAcquire() {
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	locks := redislock.New(rdb)
	defer locks.Close()

	hold, err := locks.Acquire(ctx, "exports", redislock.Permits(2, 3))
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Release(ctx)

	_, err = locks.TryAcquire(ctx, "exports", redislock.Permits(2, 3))
	fmt.Println(errors.Is(err, redislock.ErrBusy))
	// Output: true
}

func ExampleMaxHold() {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	locks := redislock.New(rdb)
	defer locks.Close()

	err := locks.Do(context.Background(), "leader", func(ctx context.Context, _ *redislock.Hold) error {
		<-ctx.Done() // Lead until the lock is lost.
		return context.Cause(ctx)
	}, redislock.MaxHold(time.Second))
	fmt.Println(errors.Is(err, redislock.ErrLost))
	// Output: true
}
