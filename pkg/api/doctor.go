package api

import "strings"

// SubjectDoctor takes the suffix .SERVICE, or .SERVICE.BACKEND for a backend other than the default: no body → Finding
const SubjectDoctor = "muster.api.doctor"

// DoctorSubject returns the subject that checks one service. Name the service as reports do, such as
// "maas-watcher/east".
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
