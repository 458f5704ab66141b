// Package upgrade implements the commands that canary an operator without editing its workload: adopt,
// upgrade begin, rollout start, upgrade finish, upgrade cancel and remove.
//
// Each command is a method of Cluster, in a file of the command's name. The method reads the cluster, refuses bad
// input, and returns a Plan. Only Plan.Run changes anything. Start with plan.go, then begin.go.
//
// A shard's fence keeps other shards out, but not a second Pod of the same shard, nor a Pod that has no proxy.
// So whenever the units pass from one Pod to another outside a handover, the commands either see that both Pods
// compete for one leader lease, or keep the units from the second Pod until the first is gone.
package upgrade
