//! The fields that a query may ask for. They are those of gh's `pr`, `issue view` and `run` commands.
//!
//! A view does not depend on a type condition, so a fragment reaches no more than its place does. No view
//! leads to another repository's content.

pub struct View {
    /// Separated by white space. `__typename` is in every view.
    pub scalars: &'static str,
    /// Each has one or more names.
    pub links: &'static [(&'static str, Link)],
}

#[derive(Clone, Copy)]
pub enum Link {
    One(&'static View),
    /// A connection, whose `nodes` have this view.
    Many(&'static View),
    /// gh always asks for it, and does without it. It can lead out of the repository, so it is not sent on.
    Dropped(&'static View),
}

use Link::{Dropped, Many, One};

const fn scalars(scalars: &'static str) -> View {
    View {
        scalars,
        links: &[],
    }
}

const REPOSITORY_SCALARS: &str = "id databaseId name nameWithOwner description url sshUrl isFork isPrivate
    isArchived hasIssuesEnabled hasWikiEnabled viewerPermission mergeCommitAllowed rebaseMergeAllowed
    squashMergeAllowed";

pub static REPOSITORY: View = View {
    scalars: REPOSITORY_SCALARS,
    links: &[
        ("owner", One(&ACTOR)),
        ("defaultBranchRef", One(&NAMED)),
        ("issue issueOrPullRequest pullRequest", One(&ITEM)),
        ("pullRequests", Many(&ITEM)),
        ("labels", Many(&LABEL)),
        ("milestones", Many(&MILESTONE)),
        ("assignableUsers suggestedActors", Many(&ACTOR)),
        ("parent", Dropped(&PARENT)),
    ],
};

static PARENT: View = View {
    scalars: REPOSITORY_SCALARS,
    links: &[("owner", One(&ACTOR)), ("defaultBranchRef", One(&NAMED))],
};

/// All that is told of the fork that a pull request comes from.
static REPOSITORY_NAME: View = View {
    scalars: "id databaseId name nameWithOwner viewerPermission",
    links: &[("owner", One(&ACTOR))],
};

/// An issue or a pull request.
pub static ITEM: View = View {
    scalars: "id fullDatabaseId number url title body state stateReason closed closedAt createdAt updatedAt
        isPinned isDraft isCrossRepository isInMergeQueue isMergeQueueEnabled additions deletions changedFiles
        baseRefName baseRefOid headRefName headRefOid maintainerCanModify mergeable mergeStateStatus mergedAt
        reviewDecision",
    links: &[
        ("author headRepositoryOwner mergedBy", One(&ACTOR)),
        ("assignees assignedActors", Many(&ACTOR)),
        ("repository headRepository", One(&REPOSITORY_NAME)),
        ("autoMergeRequest", One(&AUTO_MERGE)),
        ("comments reviews latestReviews", Many(&COMMENT)),
        ("commits", Many(&COMMIT_OF_PULL_REQUEST)),
        ("mergeCommit potentialMergeCommit", One(&COMMIT)),
        ("files", Many(&FILE)),
        ("issueType", One(&LABEL)),
        ("labels", Many(&LABEL)),
        ("milestone", One(&MILESTONE)),
        ("reactionGroups", One(&REACTIONS)),
        ("reviewRequests", Many(&REVIEW_REQUEST)),
        ("subIssuesSummary", One(&SUB_ISSUES)),
        (
            "parent subIssues blockedBy blocking closingIssuesReferences closedByPullRequestsReferences
            projectCards projectItems",
            Dropped(&ELSEWHERE),
        ),
    ],
};

/// What gh asks of related issues and of projects.
static ELSEWHERE: View = View {
    scalars: "id number url title state name nameWithOwner login optionId totalCount hasNextPage endCursor",
    links: &[(
        "nodes pageInfo repository owner project column fieldValueByName",
        One(&ELSEWHERE),
    )],
};

/// A user, a bot, a team or an organisation.
pub static ACTOR: View = View {
    scalars: "id databaseId login name slug",
    links: &[("organization", One(&ACTOR))],
};

/// A comment or a review.
static COMMENT: View = View {
    scalars:
        "id url body state authorAssociation createdAt submittedAt includesCreatedEdit isMinimized
        minimizedReason viewerDidAuthor",
    links: &[
        ("author", One(&ACTOR)),
        ("commit", One(&COMMIT)),
        ("reactionGroups", One(&REACTIONS)),
    ],
};

static COMMIT_OF_PULL_REQUEST: View = View {
    scalars: "",
    links: &[("commit", One(&COMMIT))],
};

static COMMIT: View = View {
    scalars: "oid authoredDate committedDate messageBody messageHeadline",
    links: &[
        ("authors", Many(&AUTHOR)),
        ("statusCheckRollup", One(&CHECKS)),
    ],
};

static AUTHOR: View = View {
    scalars: "name email",
    links: &[("user", One(&ACTOR))],
};

static CHECKS: View = View {
    scalars: "state",
    links: &[("contexts", One(&CHECK))],
};

/// The connection of a commit's checks, and all that is below it.
static CHECK: View = View {
    scalars: "totalCount checkRunCount statusContextCount count name context description state status conclusion
        event createdAt startedAt completedAt detailsUrl targetUrl isRequired",
    links: &[
        ("pageInfo", One(&PAGE)),
        (
            "nodes checkRunCountsByState statusContextCountsByState checkSuite workflowRun workflow",
            One(&CHECK),
        ),
    ],
};

static AUTO_MERGE: View = View {
    scalars: "authorEmail commitBody commitHeadline enabledAt mergeMethod",
    links: &[("enabledBy", One(&ACTOR))],
};

static REACTIONS: View = View {
    scalars: "content",
    links: &[("users", One(&COUNT))],
};

static REVIEW_REQUEST: View = View {
    scalars: "",
    links: &[("requestedReviewer", One(&ACTOR))],
};

pub static SEARCH: View = View {
    scalars: "issueCount",
    links: &[("nodes", One(&ITEM)), ("pageInfo", One(&PAGE))],
};

/// gh asks the schema which features the server has.
pub static TYPE: View = View {
    scalars: "name",
    links: &[("fields enumValues", One(&NAMED))],
};

/// The answer to a mutation.
pub static PAYLOAD: View = View {
    scalars: "clientMutationId",
    links: &[
        ("pullRequest", One(&ITEM)),
        ("commentEdge", One(&COMMENT_EDGE)),
    ],
};

static COMMENT_EDGE: View = View {
    scalars: "",
    links: &[("node", One(&COMMENT))],
};

pub static PAGE: View = scalars("hasNextPage endCursor");
static COUNT: View = scalars("totalCount");
static FILE: View = scalars("path additions deletions changeType");
static LABEL: View = scalars("id name description color");
static MILESTONE: View = scalars("id number title description dueOn");
static NAMED: View = scalars("name");
static SUB_ISSUES: View = scalars("total completed percentCompleted");
