package access

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// Roles lists the roles that a named user can have.
var Roles = []string{Operator, CI, Viewer}

// A name becomes a token of a subject, so it has no dots. It becomes a file's name too, so it has no capitals.
var userName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,39}$`)

// Named is a person or a program that has a NATS user of its own, with the rights of a role.
type Named struct {
	Name string `json:"name"`
	// Role is one of Roles.
	Role string `json:"role"`
	// ID is random. It tells this user from an earlier user who had the same name.
	ID string `json:"id"`
}

// Check returns an error if a named user has an unknown role, or a name that is not valid or is taken.
func Check(workers action.Catalog, named []Named) error {
	taken := append(Names(nil), System, "sys", strings.ToLower(storeAccount))
	for i, n := range named {
		_, isWorker := workers.Worker(n.Name)
		switch {
		case !userName.MatchString(n.Name):
			return fmt.Errorf("%q cannot be a user's name: use up to 40 small letters, digits, - and _, "+
				"and begin with a letter, as in alice-smith", n.Name)
		case !slices.Contains(Roles, n.Role):
			return fmt.Errorf("the role of %s must be operator, ci or viewer, not %q", n.Name, n.Role)
		case slices.Contains(taken, n.Name):
			return fmt.Errorf("muster itself uses the name %s; give the user another name", n.Name)
		case isWorker:
			return fmt.Errorf("a user and a worker cannot both have the name %s; give one of them another name", n.Name)
		case slices.ContainsFunc(named[:i], func(other Named) bool { return other.Name == n.Name }):
			return fmt.Errorf("the user %s exists already; to change the role or the password, remove the user first", n.Name)
		}
	}
	return nil
}

// Account returns a named user's rights, and the imports of the user's account. The user must have passed Check.
func (n Named) Account(workers action.Catalog) (User, []Import) {
	users := Users(workers, n)
	all, _ := newAccounts(users)
	u := n.user(users)
	all.addRoutes(u, users)
	return u, all[n.Name].imports
}

// user returns a copy of the role's user under the new name.
func (n Named) user(fixed []User) User {
	u := fixed[slices.IndexFunc(fixed, func(u User) bool { return u.Name == n.Role })]
	u.Name = n.Name
	return u
}
