package lameduck_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/ebbgate/ebbgate/drain/lameduck"
)

func Example() {
	var duck lameduck.Duck
	duck.OnExit("standard output", os.Stdout.Close) // or db.Close

	http.HandleFunc("POST /orders", func(w http.ResponseWriter, _ *http.Request) {
		duck.Go(func() { fmt.Println("confirmation sent") }) // continues after the response
		w.WriteHeader(http.StatusAccepted)
	})
	os.Exit(duck.Run(&http.Server{Addr: "localhost:8080"}))
}

// Serve is for a program that handles signals or creates its listener itself.
func ExampleDuck_Serve() {
	duck := lameduck.Duck{Timeout: 10 * time.Second}
	duck.Go(func() {
		<-duck.Stopping().Done()
		fmt.Println("worker stopped")
	})
	duck.OnExit("queue", func() error { _, err := fmt.Println("queue closed"); return err })
	duck.OnExit("database", func() error { _, err := fmt.Println("database closed"); return err })

	listener, err := lameduck.Listen("127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	fmt.Println(duck.Serve(ctx, &http.Server{Handler: http.NotFoundHandler()}, listener))
	// Output:
	// worker stopped
	// queue closed
	// database closed
	// <nil>
}
