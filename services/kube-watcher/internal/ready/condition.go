package ready

import (
	"cmp"
	"strings"
)

// Condition is an entry of status.conditions that is wanted. An empty Reason stands for any.
type Condition struct{ Type, Status, Reason string }

type condition struct {
	Condition
	Message    string
	generation int64 // 0 if the controller does not say
}

// find returns the object's condition of a type, or an empty one.
func find(o *object, conditionType string) condition {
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

// Shows tells whether an object has a condition that was written for its present generation.
func Shows(o *object, wanted Condition) Verdict {
	switch c := find(o, wanted.Type); {
	case c.Type == "":
		return waiting("it has no condition %s", wanted.Type)
	case c.generation != 0 && c.generation < o.GetGeneration():
		return waiting("its condition %s is of generation %d, not %d", c.Type, c.generation, o.GetGeneration())
	case !strings.EqualFold(c.Status, wanted.Status) || (wanted.Reason != "" && !strings.EqualFold(c.Reason, wanted.Reason)):
		return waiting("%s", join(c.Type+" is "+c.Status, c.Reason, c.Message))
	default:
		return done("%s", join(c.Type+" is "+c.Status, c.Reason))
	}
}

// Meets is Judge with a condition in place of the kind's own test. An object that has failed by that test will not come
// to show the condition, and one that is being deleted shows it only by neglect.
func Meets(o *object, hasStatus bool, wanted Condition) Verdict {
	own := Judge(o, hasStatus)
	if wanted.Type == "" || (own.State == Waiting && o.GetDeletionTimestamp() != nil) {
		return own
	}
	if shown := Shows(o, wanted); shown.State == Ready || own.State != Failed {
		return shown
	}
	return own
}
