package task

import "strings"

// AllowQuestion asks a worker, before a run starts, whether its allow lists permit everything that the plan uses. It
// maps the name of a list, such as "secrets", to the names to check. The answer is an empty object, or an error.
type AllowQuestion map[string][]string

// AllowSubject returns the subject for an AllowQuestion. worker is a name from Worker, such as "maas-watcher/east".
func AllowSubject(worker string) string {
	return "muster.api.allow." + strings.ReplaceAll(worker, "/", ".")
}
