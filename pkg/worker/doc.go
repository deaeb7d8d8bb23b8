// Package worker is the library for writing a muster worker: a program that carries out a plan's actions on one
// backend, such as MAAS or a DNS server.
//
// You write one [Func] for each action. The package does the rest: it receives tasks over NATS, polls, enforces
// timeouts, looks up and masks secrets, reports results, and fails over between copies of the worker.
//
// # Terms
//
// A run takes targets, which are usually hosts, through the stages of a plan. Each stage names one action. muster's
// coordinator decides when a target may start a stage, and then opens a try: one attempt at that action on that target,
// with a deadline. The worker calls the action's Func again and again until the try ends. Each call is a look.
//
// # Writing an action
//
// A Func reads the target's state, takes the next step if one is needed, and returns without waiting. It must not sleep or
// loop, and must return when ctx ends:
//
//	func powerOn(ctx context.Context, t *worker.Task, p powerParams) error {
//		state, err := bmc.State(ctx, t.Address)
//		switch {
//		case err != nil:
//			return err // the backend did not answer, so powerOn is called again
//		case state == "on":
//			return nil // the try succeeds
//		case state == "broken":
//			return worker.Fail("bad_psu", "the power supply has failed")
//		case state == "off":
//			if err := t.Change("power", "on", func() error { return bmc.PowerOn(ctx, t.Address) }); err != nil {
//				return err
//			}
//		}
//		return worker.Working("powering on") // powerOn is called again after the interval
//	}
//
// Declare the action with an [action.Spec], register its Func with [Handle], and let [Main] run the program:
//
//	func main() { worker.Main(declaration, serve) }
//
//	func serve(ctx context.Context, cfg worker.Config) error {
//		w := worker.New(cfg, declaration.Service)
//		worker.Handle(w, powerOnSpec, 5*time.Second, powerOn)
//		return w.Run(ctx)
//	}
//
// The worker starts only if serve has called Handle for each declared action, and [Supply] for each declared source.
//
// examples/worker in muster's repository is a complete worker. Package workertest runs a worker inside a Go test.
//
// # Output text
//
// Viewers can read a result's message, so keep a host's own words out of it. Write them to [Task.Text] instead, from
// where `muster logs` prints them:
//
//	cmd.Stdout, cmd.Stderr = t.Text(), t.Text()
//
// What a Func writes to [Task.Log] is masked, and goes to muster's log. If muster has started the worker, it logs only the
// stack frames from any other output, since nothing has masked that.
//
// # Checks
//
// Under --check, [Task.Change] reports the change and skips the write. [Waiting] makes the try unchecked. So does any
// verdict after an earlier stage that may change the target or its parent; see [Task.Unapplied] and [Task.DependsOn].
// Return [Unchecked] if the backend has no dry run, and [Certain] for a mistake that no earlier stage can put right.
//
// # Crashes and standbys
//
// Several copies of a worker may run for one backend. The copy that holds the backend's lease is active, and the others
// stand by. If the active copy dies, a standby or a restarted process continues the same tries. So a Func must follow
// three rules:
//
//   - Read before writing, so that the Func is safe to call again at any point.
//   - Make every write through [Task.Change] or [Task.Begin]. They refuse to write once the try has timed out, the run is
//     stopping, or the lease is lost.
//   - Depend on no state in memory. If the backend cannot tell afterwards whether a step was taken, store a note with
//     [Task.Remember] before the step.
//
// # Beyond actions
//
// [Worker.Watch] and [Worker.Wake] let a worker react to the backend's events instead of waiting for the next poll.
// [Worker.Publish] reports what the worker sees outside any run. [Supply] lets a plan take its targets from the backend.
// [Worker.Doctor] adds a check to `muster doctor`.
package worker
