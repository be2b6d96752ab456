package gguf

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// projectorPrefix is llama.cpp's, for the file with the tower and the projector.
	projectorPrefix = "mmproj-"
	// imageContext holds the longest prompt that shipping/image_proof.py takes from a row, and its answer.
	imageContext, imageAnswerLimit = 8192, 24
	// llama.cpp writes a few marks around an image that training does not. More than this share is another size.
	mostOtherTokens = 0.1
)

// projectorType is never below 16 bits, since a tower is small and suffers from rounding.
func projectorType(kind string) string {
	if kind == "f32" || kind == "bf16" {
		return kind
	}
	return DefaultType
}

// ProjectorBeside returns the projector that is named after a GGUF, whatever the types of the two, or "".
func ProjectorBeside(file string) string {
	folder, name := filepath.Split(file)
	names := []string{name}
	if at := strings.LastIndex(name, "-"); at > 0 {
		names = append(names, name[:at]+"-f16.gguf", name[:at]+"-F16.gguf")
	}
	for _, name := range names {
		path := filepath.Join(folder, projectorPrefix+name)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// ImageFlags make llama.cpp size images as training did. It takes that from no file.
func ImageFlags(projector string, tokens *[2]int) []string {
	flags := []string{"--mmproj", projector}
	if tokens == nil {
		return flags
	}
	return append(flags, "--image-min-tokens", strconv.Itoa(tokens[0]), "--image-max-tokens", strconv.Itoa(tokens[1]))
}

// ImageFlags are those with which to start llama.cpp in the export's folder.
func (r Report) ImageFlags() string { return strings.Join(ImageFlags(r.Projector, r.ImageTokens), " ") }

// imageQuestion has OpenAI's messages, and the same with each image's negative. The run's prompt has Tokens.
type imageQuestion struct {
	Messages json.RawMessage `json:"messages"`
	Negative json.RawMessage `json:"negative"`
	Tokens   int             `json:"tokens"`
}

// ImageCheck says how llama.cpp answered about images. It is there only if the pixels changed what it said.
type ImageCheck struct {
	Prompts int `json:"prompts"`
	// Same and Agreement are as in Check.
	Same      int     `json:"same_answers"`
	Agreement float64 `json:"agreement"`
	// PromptTokens counts those of all prompts in llama.cpp, and RunTokens in the run.
	PromptTokens int `json:"prompt_tokens"`
	RunTokens    int `json:"run_tokens"`
}

func (c ImageCheck) String() string {
	return fmt.Sprintf("%d of %d answers are the run's own; their prompts have %d tokens, and in the run %d",
		c.Same, c.Prompts, c.PromptTokens, c.RunTokens)
}

// imageReply is an answer's tokens with their log-probabilities, and the length of its prompt.
type imageReply struct {
	tokens []candidate
	prompt int
}

func (s *server) answerAbout(ctx context.Context, messages json.RawMessage, limit int) (imageReply, error) {
	var reply struct {
		Choices []struct {
			LogProbs struct{ Content []candidate }
		}
		Usage struct {
			Prompt int `json:"prompt_tokens"`
		}
	}
	err := s.call(ctx, http.MethodPost, "/v1/chat/completions", map[string]any{
		"messages": messages, "max_tokens": limit, "temperature": 0, "cache_prompt": false,
		"logprobs": true, "top_logprobs": 1,
	}, &reply)
	if err != nil {
		return imageReply{}, err
	} else if len(reply.Choices) == 0 || len(reply.Choices[0].LogProbs.Content) == 0 {
		return imageReply{}, errors.New("llama.cpp gives no answer about an image")
	}
	return imageReply{reply.Choices[0].LogProbs.Content, reply.Usage.Prompt}, nil
}

// askAboutImages returns llama.cpp's answers, which the run's model is yet to score.
func askAboutImages(
	ctx context.Context, program, file string, flags []string, questions []imageQuestion,
) (c *ImageCheck, answers []answer, err error) {
	s, err := startServer(ctx, program, file, 1, imageContext, flags...)
	if err != nil {
		return nil, nil, err
	}
	defer s.stop()
	c = &ImageCheck{Prompts: len(questions)}
	var first imageReply
	for i, q := range slices.Backward(questions) {
		if first, err = s.answerAbout(ctx, q.Messages, imageAnswerLimit); err != nil {
			return nil, nil, err
		}
		a := answer{ImageQuestion: &i}
		for _, token := range first.tokens {
			a.Tokens = append(a.Tokens, token.ID)
		}
		answers = append(answers, a)
		c.PromptTokens, c.RunTokens = c.PromptTokens+first.prompt, c.RunTokens+q.Tokens
	}
	negative, err := s.answerAbout(ctx, questions[0].Negative, imageAnswerLimit)
	if err == nil && slices.Equal(negative.tokens, first.tokens) {
		err = errors.New("the GGUF cannot see: an image and its negative get the very same probabilities")
	}
	return c, answers, err
}

// weigh returns what casts doubt on a file that passes, or "".
func (c *ImageCheck) weigh(answers []answer, all []scores) (doubt string, err error) {
	var counted Check
	if err := counted.weigh(answers, all); err != nil {
		return "", fmt.Errorf("asked about images, %w", err)
	}
	c.Same, c.Agreement = counted.Same, counted.Agreement
	if other := max(c.PromptTokens-c.RunTokens, c.RunTokens-c.PromptTokens); other > 4*c.Prompts &&
		float64(other) > mostOtherTokens*float64(c.RunTokens) {
		return fmt.Sprintf("llama.cpp sizes images otherwise than training did: %s. Resize them before you send them, "+
			"or set its --image-min-tokens and --image-max-tokens", c), nil
	} else if c.Same < c.Prompts {
		return fmt.Sprintf("about images, only %s; `tutti eval` scores the GGUF on all held-out rows", c), nil
	}
	return "", nil
}
