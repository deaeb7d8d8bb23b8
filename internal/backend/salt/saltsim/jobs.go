package saltsim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// quickJob is the typical duration of every job that applies no states.
const quickJob = time.Second

// Salt's return codes.
const (
	codeError       = 1
	codeStateFailed = 2
)

type job struct {
	function string
	minions  []string
	returns  map[string]result
}

type result struct {
	Return any `json:"return"`
	Code   int `json:"retcode"`
}

// StateJob records one state.sls that a minion started.
type StateJob struct {
	States []string
	// Ended is zero while the job runs. It stays zero if the minion restarts before the job ends.
	Began, Ended time.Time
	Failed       bool
}

// StateJobs returns the state.sls jobs that a minion has started, oldest first. It leaves out jobs in test mode.
func (s *Master) StateJobs(name string) (jobs []StateJob) {
	s.locked(func() {
		for _, j := range s.minion(name).history {
			jobs = append(jobs, *j)
		}
	})
	return jobs
}

// ask serves Salt's local client. Unlike a real master, it does not wait for minions that do not answer.
func (s *Master) ask(low lowstate) object {
	answers := object{}
	for _, m := range s.matching(low) {
		answers[m.id] = "Minion did not return. [No response]"
		if m.receives() {
			answers[m.id] = s.execute(m, low).Return
		}
	}
	return answers
}

// publish serves Salt's local_async client.
func (s *Master) publish(low lowstate) object {
	minions := s.matching(low)
	if len(minions) == 0 {
		return object{}
	}
	if low.JID == "" {
		low.JID = fmt.Sprintf("%s%06d", s.cfg.Clock.Now().UTC().Format("20060102150405"), len(s.jobs))
	}
	if s.jobs[low.JID] == nil {
		s.jobs[low.JID] = &job{function: low.Function, returns: map[string]result{}}
	}
	s.counts.Published++
	var ids []string
	for _, m := range minions {
		ids = append(ids, m.id)
		if m.receives() && !slices.Contains(m.seen, low.JID) {
			m.seen = append(m.seen, low.JID)
			s.begin(m, low)
		}
	}
	s.jobs[low.JID].minions = ids // as in Salt before 3008, publishing again replaces the list
	return object{"jid": low.JID, "minions": ids}
}

// begin starts a job on a minion. Like a real minion, it refuses state.sls while another state job is running.
func (s *Master) begin(m *minion, low lowstate) {
	duration, record := quickJob, &StateJob{States: low.states(), Began: s.cfg.Clock.Now()}
	switch {
	case isReboot(low):
		s.reboot(m, low)
		return
	case !low.appliesStates() && m.takeFault(CallFails):
		s.finish(m, low.JID, result{"simulated failure: the function raised an error", codeError})
		return
	case low.appliesStates():
		for jid, other := range m.running {
			if strings.HasPrefix(other.Function, "state.") {
				busy := fmt.Sprintf("The function %q is running as PID 4242 and was started with jid %s", other.Function, jid)
				s.finish(m, low.JID, result{[]string{busy}, codeError})
				return
			}
		}
		duration = s.cfg.State
		if !low.isTest() {
			s.counts.Applied[m.id]++
			m.history = append(m.history, record)
		}
	}
	m.running[low.JID] = low
	end := func() {
		delete(m.running, low.JID)
		outcome := s.execute(m, low)
		record.Ended, record.Failed = s.cfg.Clock.Now(), outcome.Code != 0
		s.finish(m, low.JID, outcome)
	}
	if (low.appliesStates() && m.takeFault(StateHangs)) || (!low.appliesStates() && m.takeFault(CallHangs)) {
		m.hanging = append(m.hanging, end)
		return
	}
	s.later(m, duration, end)
}

// finish stores a minion's result in the job cache and fires the return event.
func (s *Master) finish(m *minion, jid string, r result) {
	j := cmp.Or(s.jobs[jid], &job{returns: map[string]result{}}) // ForgetJobs may have removed the job
	if _, repeated := j.returns[m.id]; !repeated {
		j.returns[m.id] = r
	}
	s.fire("salt/job/"+jid+"/ret/"+m.id, object{
		"cmd": "_return", "id": m.id, "jid": jid, "fun": j.function, "return": r.Return, "retcode": r.Code,
	})
}

func (s *Master) listJob(jid string) object {
	if j := s.jobs[jid]; j != nil {
		return object{"jid": jid, "Function": j.function, "Minions": j.minions, "Result": j.returns}
	}
	return object{"jid": jid, "Error": "Cannot contact returner or no job with this jid", "Result": object{}}
}

func (s *Master) execute(m *minion, low lowstate) result {
	if m.takeFault(AnswersWithError) {
		return result{"ERROR executing '" + low.Function + "': Minion in blackout mode.", codeError}
	}
	switch low.Function {
	case "test.ping", "saltutil.refresh_grains":
		return result{Return: true}
	case "saltutil.refresh_pillar":
		s.counts.Refreshed[m.id]++
		return result{Return: true}
	case "saltutil.sync_all":
		return result{Return: object{"grains": []string{}, "modules": []string{}, "states": []string{}}}
	case "pillar.ls":
		if m.takeFault(RefreshFails) {
			return result{Return: []string{"_errors"}}
		}
		return result{Return: []string{}}
	case "pillar.item":
		return m.pillarItems(texts(low.Args), low.Kwargs["unmask"] == true)
	case "pillar.keys":
		return m.pillarKeys(strings.Join(texts(low.Args), ":"))
	case "saltutil.running":
		processes := []object{}
		for jid, job := range m.running {
			processes = append(processes, object{"jid": jid, "fun": job.Function, "arg": job.received()})
		}
		return result{Return: processes}
	case "state.sls", "state.highstate":
		return m.apply(low.states(), low.isTest())
	}
	if readsBootID(low) {
		return commandResult(0, m.bootID())
	}
	s.counts.Called[m.id]++
	return result{Return: m.returns}
}

// pillarItems serves pillar.item. It masks values as a Salt 3008 minion does.
func (m *minion) pillarItems(paths []string, unmask bool) result {
	values := object{}
	for _, path := range paths {
		values[path] = m.lookUp(path)
		if !unmask && values[path] != "" && values[path] != false {
			values[path] = "**********"
		}
	}
	return result{Return: values}
}

func (m *minion) pillarKeys(path string) result {
	const traceback = "The minion function caused an exception: Traceback (most recent call last):\n  …\n"
	value := m.lookUp(path)
	if entries, isMap := value.(object); isMap {
		return result{Return: append([]string{}, slices.Sorted(maps.Keys(entries))...)}
	}
	if value == "" {
		return result{traceback + "KeyError: 'Pillar key not found: " + path + "'\n", codeError}
	}
	return result{traceback + "ValueError: Pillar value in key " + path + " is not a dict\n", codeError}
}

func (m *minion) apply(names []string, test bool) result {
	states, code := object{}, 0
	for i, name := range names {
		state := object{"__id__": name, "__sls__": name, "__run_num__": i, "result": true, "changes": object{}}
		switch {
		case i == 0 && !test && m.takeFault(StateFails):
			state["result"], state["comment"] = false, "simulated failure: the package could not be installed"
			code = codeStateFailed
		case m.applied[name]:
			state["comment"] = "All specified packages are already installed"
		case test:
			state["result"], state["comment"] = nil, "The package would be installed"
		default:
			state["changes"], state["comment"] = object{name: object{"old": "", "new": "1.0"}}, "The package was installed"
			m.applied[name] = true
		}
		states[fmt.Sprintf("pkg_|-%s_|-%[1]s_|-installed", name)] = state
	}
	return result{states, code}
}
