package ready

import (
	"cmp"
	"strings"
)

// Condition is an entry of status.conditions to wait for. An empty Reason matches any reason.
type Condition struct{ Type, Status, Reason string }

// condition is an entry of status.conditions as an object reports it.
type condition struct {
	Condition
	Message    string
	generation int64 // the observedGeneration, or 0 if the controller reports none
}

// findCondition returns the object's condition of the given type, or the zero value if it has none.
func findCondition(o *object, conditionType string) condition {
	for _, entry := range list(o, "status", "conditions") {
		if strings.EqualFold(text(entry, "type"), conditionType) {
			generation, _ := entry["observedGeneration"].(int64)
			return condition{
				Condition{text(entry, "type"), text(entry, "status"), text(entry, "reason")}, text(entry, "message"),
				cmp.Or(generation, number(o, "status", "observedGeneration")),
			}
		}
	}
	return condition{}
}

// HasCondition returns a Ready verdict if an object has the wanted condition. A condition that was written for an older
// generation of the object does not count.
func HasCondition(o *object, wanted Condition) Verdict {
	switch c := findCondition(o, wanted.Type); {
	case c.Type == "":
		return waiting("it has no condition %s", wanted.Type)
	case c.generation != 0 && c.generation < o.GetGeneration():
		return waiting("condition %s is out of date: it describes generation %d, not %d",
			c.Type, c.generation, o.GetGeneration())
	case !strings.EqualFold(c.Status, wanted.Status) || (wanted.Reason != "" && !strings.EqualFold(c.Reason, wanted.Reason)):
		return waiting("%s", join(c.Type+" is "+c.Status, c.Reason, c.Message))
	default:
		return done("%s", join(c.Type+" is "+c.Status, c.Reason))
	}
}

// JudgeWith is like Judge, but waits for the wanted condition instead of the usual test for the kind. If wanted is
// empty, it is the same as Judge. The usual verdict still applies in two cases:
//   - The object has failed and lacks the condition, which it is then not going to get.
//   - The object is being deleted, so its conditions may be out of date.
func JudgeWith(o *object, hasStatus bool, wanted Condition) Verdict {
	usual := Judge(o, hasStatus)
	if wanted.Type == "" || (usual.State == Waiting && o.GetDeletionTimestamp() != nil) {
		return usual
	}
	if shown := HasCondition(o, wanted); shown.State == Ready || usual.State != Failed {
		return shown
	}
	return usual
}
