package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// This example starts a run, follows it to the end, and asks what went wrong. A real program would get its connection from
// bus.Connect.
func Example() {
	ctx := context.Background()
	conn, stop := exampleServer()
	defer stop()
	c := client.New(conn)

	started, err := c.Start(ctx, api.StartRequest{ID: "build-417", Plan: client.Plan([]byte(`
targets: {metal: ["cmp[1:3]"]}
stages: [{name: burn-in, action: event.wait, targets: metal, with: {event: tested}}]`))})
	if err != nil {
		log.Panic(err)
	}
	for _, event := range [][2]string{{"cmp1", ""}, {"cmp2", `{"ok": false, "message": "bad DIMM"}`}, {"cmp3", ""}} {
		if err := conn.Publish(api.EventSubject(api.NounCustom, "tested", event[0]), []byte(event[1])); err != nil {
			log.Panic(err)
		}
	}
	err = c.Watch(ctx, started.Run, func(record api.Record) {
		if record.Kind == api.KindEnded {
			fmt.Println(record.Target, record.Result.Status)
		}
	})
	if err != nil {
		log.Panic(err)
	}
	why, err := c.Why(ctx, started.Run)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(why.Status, why.Causes[0].Subject, why.Causes[0].Message)
	// Unordered output:
	// cmp1 succeeded
	// cmp2 failed
	// cmp3 succeeded
	// degraded cmp2 bad DIMM
}

// When the coordinator refuses a request, the error has a stable code that a program can test with errors.Is.
func ExampleClient_Start_refusal() {
	conn, stop := exampleServer()
	defer stop()

	_, err := client.New(conn).Start(context.Background(), api.StartRequest{Plan: client.Plan([]byte("stage: []"))})
	fmt.Println(errors.Is(err, &api.Error{Code: api.CodeBadPlan}))
	fmt.Println(err)
	// Output:
	// true
	// plan:1: unknown key "stage" in the plan; did you mean "stages"?
}
