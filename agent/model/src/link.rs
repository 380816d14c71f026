//! Why a span was joined to another, or was not. `docs/runs.md` lists the same reasons for users.

crate::reasons! {
    /// What a join rests on.
    pub enum Evidence: "joined" {
        CallId = "call_id": "It carries the id of an open tool call.",
        ResponseId = "response_id": "It names the run's last response.",
        History = "history": "Its messages extend those of the run's last step.",
        Argument = "argument": "It contains a distinctive argument of an open tool.",
        Ancestor = "ancestor": "A process that the tool started, or the tool's MCP server, did it.",
        SoleTool = "sole_tool": "Its process had only this tool open, and served no other request.",
        SoleRun = "sole_run": "All the tools that its process had open are of this run, and it fits none of them best.",
        Data = "data": "It searches with the vector of an embedding, or its prompt has what a search found.",
        Header = "header": "Its headers name the parent agent.",
        Answer = "answer": "Its prompt contains an earlier answer, or it got the answer that a gateway passed on.",
        Connection = "connection": "It is the other end of an observed connection.",
        Request = "request": "It is a request that was seen before, forwarded or sent again.",
    }
}

crate::reasons! {
    /// Why something that looked like evidence made no join.
    pub enum Unjoined: "not joined" {
        Ambiguous = "ambiguous": "The evidence fits several runs equally, or a tool's call no better than a user's.",
        CommonText = "common_text": "It contains an open tool's argument, but a user may as well have said that.",
        UnseenCall = "unseen_call": "It has results that answer no one open run.",
        OutsideRun = "outside_run": "It belongs to no open tool, so it gets no span.",
    }
}
