package sim

import (
	"cmp"
	"path"
	"regexp"
	"strings"
	"time"
)

// Key is an access key.
type Key struct {
	ID        string
	AccountID string // default DefaultAccountID
	Expired   bool
	Policy    Policy

	role    string // the ARN of the role that AssumeRole issued it for
	session string
}

// SetKey adds an access key or replaces it, DefaultAccessKey too.
func (s *Sim) SetKey(key Key) {
	defer s.lock()()
	key.AccountID = cmp.Or(key.AccountID, DefaultAccountID)
	key.Policy = key.Policy.compiled()
	s.keys[key.ID] = key
}

var roleARN = regexp.MustCompile(`^arn:aws:iam::(\d{12}):role/(?:.*/)?([^/]+)$`)

// SetRole adds or replaces a role that AssumeRole hands out. Its sessions act
// in the account that the ARN names.
func (s *Sim) SetRole(arn string, policy Policy) {
	defer s.lock()()
	if !roleARN.MatchString(arn) {
		panic("awssim: " + quote(arn) + " is not the ARN of a role")
	}
	s.roles[arn] = policy.compiled()
}

func (k Key) principal() string {
	if k.role == "" {
		return "arn:aws:iam::" + k.AccountID + ":user/" + k.ID
	}
	return "arn:aws:sts::" + k.AccountID + ":assumed-role/" + path.Base(k.role) + "/" + k.session
}

func (s *Sim) authenticate(call Call) Key {
	key, known := s.keys[call.AccessKey]
	ec2 := call.Service == EC2
	require(call.AccessKey != "", "MissingAuthenticationToken", "Request is missing Authentication Token")
	require(known, choose(ec2, "AuthFailure", "InvalidClientTokenId"),
		"The provided access credentials could not be validated")
	require(!key.Expired, choose(ec2, "RequestExpired", "ExpiredToken"),
		"The security token included in the request is expired")
	return key
}

func (q *request) authorize(call Call) {
	policy := choose(q.key.role == "", q.key.Policy, q.sim.roles[q.key.role])
	code := choose(call.Service == EC2, "UnauthorizedOperation", "AccessDenied")
	if call.Service == ACM {
		code = "AccessDeniedException"
	}
	for _, needed := range q.permissions(call) {
		on := choose(needed.resource == "*", "", " on resource: "+needed.resource)
		require(policy.decide(needed) == allowed, code,
			"User: %s is not authorized to perform: %s%s because no identity-based policy allows the %[2]s action",
			q.key.principal(), needed.action, on)
	}
}

var stsActions = map[string]func(*request){
	"GetCallerIdentity": (*request).getCallerIdentity,
	"AssumeRole":        (*request).assumeRole,
}

func (q *request) getCallerIdentity() {
	q.out.text("Account", q.key.AccountID)
	q.out.text("Arn", q.key.principal())
	q.out.text("UserId", q.key.ID)
}

var sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

func (q *request) assumeRole() {
	arn, session := q.required("RoleArn"), q.required("RoleSessionName")
	q.valid(sessionName.MatchString(session), "Value %q at 'roleSessionName' is not a valid session name", session)
	life := time.Duration(q.number(q.in, "DurationSeconds", 3600, 900, 43200)) * time.Second
	_, known := q.sim.roles[arn]
	require(known, "AccessDenied",
		"User: %s is not authorized to perform: sts:AssumeRole on resource: %s", q.key.principal(), arn)

	key := Key{
		ID: "ASIA" + strings.ToUpper(q.sim.newHex()), AccountID: roleARN.FindStringSubmatch(arn)[1], role: arn,
		session: session,
	}
	keys := q.sim.keys
	keys[key.ID] = key
	q.sim.after(life, func() { keys[key.ID] = Key{ID: key.ID, Expired: true} })
	q.out.element("Credentials", func() {
		q.out.text("AccessKeyId", key.ID)
		q.out.text("SecretAccessKey", "simulated")
		q.out.text("SessionToken", "simulated")
		q.out.time("Expiration", time.Now().Add(life)) // on the caller's clock, which Advance does not move
	})
	q.out.element("AssumedRoleUser", func() {
		q.out.text("Arn", key.principal())
		q.out.text("AssumedRoleId", key.ID+":"+session)
	})
}
