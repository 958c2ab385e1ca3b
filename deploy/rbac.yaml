# What node-drainer may do in a cluster. Apply it once to each: kubectl apply -f rbac.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: node-drainer # holds Leases only; nothing runs in it
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-drainer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch, delete] # delete: only once the instance is terminated, or to have Karpenter do that
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete] # delete: only at a deadline, with onTimeout: force, or for a detached pod's scale-down
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list] # to say why a new pod does not start
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get] # to know how many replicas a workload has
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [elbv2.k8s.aws, eks.amazonaws.com]
    resources: [targetgroupbindings]
    verbs: [list] # to find the target groups that hold a pod's address
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list] # for a campaign over the nodes that have drifted
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-drainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-drainer
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: node-drainer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-drainer
  namespace: node-drainer
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-drainer
  namespace: node-drainer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-drainer
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: node-drainer
---
# What node-drainer needs to start a pod's replacement first, and to take a pod out of rotation before its SIGTERM:
# a role that may patch pods, their status and that of budgets, and for each of the three a policy that limits it.
# kubectl takes any document with `items` for a list, but skips it whole if the cluster lacks the document's own kind.
# So a cluster without admission policies (before Kubernetes 1.30) says "no matches for kind", and does not get the role.
# The kind does not end in List, because kubectl would then check each item as a policy, and kustomize would split them up.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-drainer-replace-first
items:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: node-drainer-replace-first
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
          - apiGroups: [""]
            apiVersions: [v1]
            operations: [UPDATE]
            resources: [pods]
      matchConditions:
        - name: by-node-drainer
          expression: "'node-drainer' in request.userInfo.groups"
      variables:
        - name: hash
          expression: "'pod-template-hash'"
        - name: mark
          expression: "'node-drainer/detached'"
        - name: cost
          expression: "'controller.kubernetes.io/pod-deletion-cost'"
        - name: labels
          expression: object.metadata.?labels.orValue({})
        - name: oldLabels
          expression: oldObject.metadata.?labels.orValue({})
        - name: annotations
          expression: object.metadata.?annotations.orValue({})
        - name: oldAnnotations
          expression: oldObject.metadata.?annotations.orValue({})
        - name: owners
          expression: object.metadata.?ownerReferences.orValue([])
        - name: oldOwners
          expression: oldObject.metadata.?ownerReferences.orValue([])
        - name: detaches
          expression: >-
            variables.hash in variables.oldLabels && !(variables.hash in variables.labels) &&
            variables.mark in variables.labels && variables.labels[variables.mark] == variables.oldLabels[variables.hash]
        - name: reattaches
          expression: >-
            variables.mark in variables.oldLabels && !(variables.mark in variables.labels) &&
            variables.hash in variables.labels && variables.labels[variables.hash] == variables.oldLabels[variables.mark]
        # A pod that is leaving rotation gets the lowest cost, so that a scale-down takes it and not one that serves.
        - name: changesCost
          expression: >-
            (variables.cost in variables.oldAnnotations) != (variables.cost in variables.annotations) &&
            (variables.cost in variables.annotations ? variables.annotations : variables.oldAnnotations)[variables.cost] == '-2147483647' &&
            variables.labels == variables.oldLabels && variables.owners == variables.oldOwners
        - name: notes
          expression: "variables.changesCost ? [variables.cost] : ['node-drainer/detached-by', 'node-drainer/detached-replicas']"
      validations:
        - message: node-drainer may not change a pod's spec, finalizers or name prefix
          expression: >-
            object.spec == oldObject.spec &&
            object.metadata.?finalizers == oldObject.metadata.?finalizers &&
            object.metadata.?generateName == oldObject.metadata.?generateName
        - message: node-drainer may only detach a pod from its ReplicaSet, give it the lowest deletion cost, or undo one of those
          expression: variables.detaches || variables.reattaches || variables.changesCost
        - message: node-drainer may change no other label
          expression: >-
            variables.oldLabels.all(key, key in [variables.hash, variables.mark] || key in variables.labels) &&
            variables.labels.all(key, key in [variables.hash, variables.mark] ||
              key in variables.oldLabels && variables.labels[key] == variables.oldLabels[key])
        - message: node-drainer may change no other annotation
          expression: >-
            variables.oldAnnotations.all(key, key in variables.notes || key in variables.annotations) &&
            variables.annotations.all(key, key in variables.notes ||
              key in variables.oldAnnotations && variables.annotations[key] == variables.oldAnnotations[key])
        - message: node-drainer may change nothing of a pod's owners but whether its ReplicaSet controls it
          expression: >-
            variables.oldOwners.all(old, variables.owners.exists(owner, owner.uid == old.uid)) &&
            variables.owners.all(owner, variables.oldOwners.exists(old,
              owner.uid == old.uid && owner.apiVersion == old.apiVersion && owner.kind == old.kind && owner.name == old.name &&
              owner.?blockOwnerDeletion == old.?blockOwnerDeletion &&
              (owner.?controller == old.?controller || owner.kind == 'ReplicaSet' && owner.?controller.orValue(false) == variables.reattaches)))
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: node-drainer-replace-first
    spec:
      policyName: node-drainer-replace-first
      validationActions: [Deny]
  # The next two policies walk over an object's fields and name only those that may change, so they also hold for fields
  # that a later Kubernetes adds. A write to a status can change labels and annotations too.
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: node-drainer-pod-status
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
          - apiGroups: [""]
            apiVersions: [v1]
            operations: [UPDATE]
            resources: [pods/status]
      matchConditions:
        - name: by-node-drainer
          expression: "'node-drainer' in request.userInfo.groups"
      variables:
        - name: meta
          expression: dyn(object.metadata)
        - name: oldMeta
          expression: dyn(oldObject.metadata)
        - name: status
          expression: dyn(object.status)
        - name: oldStatus
          expression: dyn(oldObject.status)
        - name: conditions
          expression: object.status.?conditions.orValue([])
        - name: oldConditions
          expression: oldObject.status.?conditions.orValue([])
        - name: ready
          expression: dyn(variables.conditions.filter(c, c.type == 'Ready')[0])
        - name: oldReady
          expression: dyn(variables.oldConditions.filter(c, c.type == 'Ready')[0])
        - name: wasOut
          expression: variables.oldReady.status == 'False' && variables.oldReady.?reason.orValue('') == 'NodeDrainer'
        # A pod that is unready for another reason cannot be taken out, or putting it back would make it Ready.
        - name: takesOut
          expression: >-
            (variables.oldReady.status == 'True' || variables.wasOut) &&
            variables.ready.status == 'False' && variables.ready.?reason.orValue('') == 'NodeDrainer'
        - name: putsBack
          expression: >-
            variables.wasOut && variables.oldConditions.exists(c, c.type == 'ContainersReady' && c.status == 'True') &&
            variables.ready.status == 'True' && !has(variables.ready.reason) && !has(variables.ready.message)
      validations:
        - message: node-drainer may not change a pod's metadata through its status
          expression: >-
            [variables.meta, variables.oldMeta].all(fields, fields.all(key,
              key in ['managedFields'] ||
              key in variables.meta && key in variables.oldMeta && variables.meta[key] == variables.oldMeta[key]))
        - message: node-drainer may change nothing of a pod's status but its conditions
          expression: >-
            [variables.status, variables.oldStatus].all(fields, fields.all(key,
              key in ['conditions'] ||
              key in variables.status && key in variables.oldStatus && variables.status[key] == variables.oldStatus[key]))
        - message: node-drainer may add or remove no condition, and change none but Ready
          expression: >-
            variables.conditions.filter(c, c.type != 'Ready') == variables.oldConditions.filter(c, c.type != 'Ready') &&
            variables.conditions.exists_one(c, c.type == 'Ready') && variables.oldConditions.exists_one(c, c.type == 'Ready')
        - message: node-drainer may change only the status, reason, message and time of the condition Ready
          expression: >-
            [variables.ready, variables.oldReady].all(fields, fields.all(key,
              key in ['status', 'reason', 'message', 'lastTransitionTime'] ||
              key in variables.ready && key in variables.oldReady && variables.ready[key] == variables.oldReady[key]))
        - message: node-drainer may only take a Ready pod out of rotation, or undo that while its containers are ready
          expression: variables.takesOut || variables.putsBack
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: node-drainer-pod-status
    spec:
      policyName: node-drainer-pod-status
      validationActions: [Deny]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: node-drainer-budget-status
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
          - apiGroups: [policy]
            apiVersions: [v1]
            operations: [UPDATE]
            resources: [poddisruptionbudgets/status]
      matchConditions:
        - name: by-node-drainer
          expression: "'node-drainer' in request.userInfo.groups"
      variables:
        - name: meta
          expression: dyn(object.metadata)
        - name: oldMeta
          expression: dyn(oldObject.metadata)
        - name: status
          expression: dyn(object.status)
        - name: oldStatus
          expression: dyn(oldObject.status)
        - name: pods
          expression: object.status.?disruptedPods.orValue({})
        - name: oldPods
          expression: oldObject.status.?disruptedPods.orValue({})
        - name: added
          expression: size(variables.pods.filter(name, !(name in variables.oldPods)))
        - name: renewed
          expression: size(variables.pods.filter(name, name in variables.oldPods && variables.pods[name] != variables.oldPods[name]))
        - name: spent
          expression: oldObject.status.?disruptionsAllowed.orValue(0) - object.status.?disruptionsAllowed.orValue(0)
      validations:
        - message: node-drainer may not change a budget's metadata through its status
          expression: >-
            [variables.meta, variables.oldMeta].all(fields, fields.all(key,
              key in ['managedFields'] ||
              key in variables.meta && key in variables.oldMeta && variables.meta[key] == variables.oldMeta[key]))
        - message: node-drainer may change nothing of a budget's status but disruptedPods and disruptionsAllowed
          expression: >-
            [variables.status, variables.oldStatus].all(fields, fields.all(key,
              key in ['disruptedPods', 'disruptionsAllowed'] ||
              key in variables.status && key in variables.oldStatus && variables.status[key] == variables.oldStatus[key]))
        - message: node-drainer may not remove or backdate an entry of disruptedPods
          expression: >-
            variables.oldPods.all(name, name in variables.pods && timestamp(variables.pods[name]) >= timestamp(variables.oldPods[name]))
        # The disruption controller may already have given back the unit of an entry that is about to expire.
        - message: node-drainer must lower disruptionsAllowed by one for each pod that it adds, and may for each that it renews
          expression: variables.added <= variables.spent && variables.spent <= variables.added + variables.renewed
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: node-drainer-budget-status
    spec:
      policyName: node-drainer-budget-status
      validationActions: [Deny]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: node-drainer-replace-first
    rules:
      - apiGroups: [""]
        resources: [pods, pods/status]
        verbs: [patch]
      - apiGroups: [policy]
        resources: [poddisruptionbudgets/status]
        verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: node-drainer-replace-first
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: node-drainer-replace-first
    subjects:
      - apiGroup: rbac.authorization.k8s.io
        kind: Group
        name: node-drainer
