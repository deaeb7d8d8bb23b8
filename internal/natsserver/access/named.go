package access

import "slices"

// Named is a person or a program that has a NATS user of its own, with the rights of a role.
type Named struct {
	Name string `json:"name"`
	// Role is Operator, CI or Viewer.
	Role string `json:"role"`
}

// user returns a copy of the role's user under the new name.
func (n Named) user(fixed []User) User {
	u := fixed[slices.IndexFunc(fixed, func(u User) bool { return u.Name == n.Role })]
	u.Name = n.Name
	return u
}
