package api

import "strings"

// SubjectDoctor, followed by a service and then the name of a backend other than the default, has that service try
// its backend. It takes no body, and answers with a Finding.
const SubjectDoctor = "muster.api.doctor"

// DoctorSubject returns the subject for a service as a report names it, such as "maas-watcher/east".
func DoctorSubject(service string) string {
	return SubjectDoctor + "." + strings.ReplaceAll(service, "/", ".")
}

// Finding says whether a service can use its backend.
type Finding struct {
	Service string `json:"service"`
	OK      bool   `json:"ok"`
	// Message says what was found, or what to fix.
	Message string `json:"message"`
}
