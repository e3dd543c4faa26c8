package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// Account holds one account's resources in one region.
type Account struct {
	sim    *Sim
	id     string
	region string

	zones         table[Zone]
	instanceTypes table[InstanceType]
	vpcs          table[VPC]
	subnets       table[Subnet]
	routeTables   table[RouteTable]
	groups        table[SecurityGroup]
	instances     table[Instance]
	interfaces    table[Interface]
	volumes       table[Volume]
	snapshots     table[Snapshot]
	addresses     table[Address]
	classics      table[ClassicBalancer] // by name
	balancers     table[LoadBalancer]
	targetGroups  table[targetGroup]
	infrastructure
	elbState

	certificates map[string]time.Time    // when each expires, by ARN
	attached     map[string][]*Interface // by instance ID or load balancer description
	usedIPs      map[string]bool         // by subnet ID and address
	nextHost     map[string]int          // by subnet ID
	hidden       map[string]bool         // what ReadLag still hides
	buckets      map[string]*rate.Limiter
}

// In returns an account's resources in a region, empty at first. A request
// reaches them with a [Key] of that account, signed for that region.
func (s *Sim) In(accountID, region string) *Account {
	defer s.lock()()
	return s.account(accountID, region)
}

func (s *Sim) account(id, region string) *Account {
	if a := s.accounts[[2]string{id, region}]; a != nil {
		return a
	}
	a := &Account{
		sim: s, id: id, region: region, elbState: newELBState(),
		certificates: map[string]time.Time{},
		attached:     map[string][]*Interface{},
		usedIPs:      map[string]bool{},
		nextHost:     map[string]int{},
		hidden:       map[string]bool{},
		buckets:      map[string]*rate.Limiter{},
	}
	for i, letter := range "abcdef" {
		name := region + string(letter)
		a.zones.put(name, &Zone{Name: name, ID: zoneID(region, i+1), Type: "availability-zone"})
	}
	for _, t := range stockInstanceTypes {
		a.instanceTypes.put(t.Name, &t)
	}
	s.accounts[[2]string{id, region}] = a
	return a
}

// zoneID turns "us-east-1" and 2 into "use1-az2".
func zoneID(region string, n int) string {
	short := strings.NewReplacer("north", "n", "south", "s", "east", "e", "west", "w", "central", "c", "-", "")
	return fmt.Sprintf("%s-az%d", short.Replace(region), n)
}

// newHex returns 16 hex digits that are unique in the simulator. They are the
// same on every run, but do not sort in order of creation.
func (s *Sim) newHex() string {
	s.serial++
	return fmt.Sprintf("%016x", s.serial*0x9e3779b97f4a7c15)
}

func (a *Account) newID(prefix string) string { return prefix + "-0" + a.sim.newHex() }

func (a *Account) arn(service, resource string) string {
	return "arn:aws:" + service + ":" + a.region + ":" + a.id + ":" + resource
}

// lag hides something new for Options.ReadLag.
func (a *Account) lag(id string) {
	if d := a.sim.options.ReadLag; d > 0 {
		a.hidden[id] = true
		a.sim.after(d, func() { delete(a.hidden, id) })
	}
}

// State is a deep copy of an account's resources, hidden ones included. Maps
// are keyed by ID or ARN, and for classic load balancers by name. Every empty
// map and slice is nil, so two States compare with go-cmp and no options.
type State struct {
	VPCs             map[string]VPC
	Subnets          map[string]Subnet
	RouteTables      map[string]RouteTable
	SecurityGroups   map[string]SecurityGroup
	Instances        map[string]Instance
	Interfaces       map[string]Interface // those that no instance holds
	Volumes          map[string]Volume
	Snapshots        map[string]Snapshot
	Addresses        map[string]Address
	ClassicBalancers map[string]ClassicBalancer
	LoadBalancers    map[string]LoadBalancer
	TargetGroups     map[string]TargetGroup
	Infrastructure
}

// State returns a copy of everything in the account.
func (a *Account) State() State {
	defer a.sim.lock()()
	state := State{
		VPCs: a.vpcs.values(), Subnets: a.subnets.values(), RouteTables: a.routeTables.values(),
		SecurityGroups: a.groups.values(), Instances: a.instances.values(), Interfaces: a.interfaces.values(),
		Volumes: a.volumes.values(), Snapshots: a.snapshots.values(), Addresses: a.addresses.values(),
		ClassicBalancers: a.classics.values(), LoadBalancers: a.balancers.values(),
		TargetGroups: map[string]TargetGroup{}, Infrastructure: a.state(),
	}
	maps.DeleteFunc(state.Interfaces, func(_ string, n Interface) bool { return n.InstanceID != "" })
	for id, in := range state.Instances {
		state.Instances[id] = a.withInterfaces(in)
	}
	for group := range a.targetGroups.all() {
		state.TargetGroups[group.ARN] = group.withTargets(a.sim.now())
	}
	return clone(state)
}

// TargetGroups returns that part of State alone, which is cheaper to poll in
// a large account.
func (a *Account) TargetGroups() []TargetGroup {
	defer a.sim.lock()()
	return clone(mapped(slices.Collect(a.targetGroups.all()), func(g *targetGroup) TargetGroup {
		return g.withTargets(a.sim.now())
	}))
}

// clone copies a value deeply, and makes empty maps and slices nil.
func clone[T any](v T) T {
	unshare(reflect.ValueOf(&v).Elem())
	return v
}

func unshare(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				unshare(v.Field(i))
			}
		}
	case kind != reflect.Slice && kind != reflect.Map:
	case v.Len() == 0:
		v.SetZero()
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.Zero(v.Type()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	default:
		fresh := reflect.MakeMapWithSize(v.Type(), v.Len())
		element := reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			element.Set(entry.Value())
			unshare(element)
			fresh.SetMapIndex(entry.Key(), element)
		}
		v.Set(fresh)
	}
}
